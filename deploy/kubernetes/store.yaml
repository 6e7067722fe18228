# One Valkey. While it restarts, appends get 503, and nothing that was acknowledged is lost.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: tcn-store
spec:
  serviceName: tcn-store
  replicas: 1
  selector:
    matchLabels: {app: tcn-store}
  template:
    metadata:
      labels: {app: tcn-store}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        fsGroup: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: valkey
          image: valkey/valkey:9-alpine
          command: [valkey-server, /etc/valkey/valkey.conf]
          args: [--dir, /data, --requirepass, $(REDISCLI_AUTH)]
          env:
            - name: REDISCLI_AUTH  # valkey-cli reads it too
              valueFrom:
                secretKeyRef: {name: tcn, key: store-password}
          ports:
            - {name: valkey, containerPort: 6379}
          resources:  # twice its maxmemory, for the copy that rewrites the log
            requests: {cpu: 500m, memory: 4Gi}
            limits: {memory: 4Gi}
          readinessProbe:
            exec:
              command: [valkey-cli, -e, ping]
            periodSeconds: 2
            timeoutSeconds: 3
          livenessProbe:
            tcpSocket: {port: valkey}
            periodSeconds: 10
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: configuration, mountPath: /etc/valkey, readOnly: true}
      volumes:
        - name: configuration
          configMap: {name: tcn-store}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: tcn-store
spec:
  clusterIP: None
  selector: {app: tcn-store}
  ports:
    - {name: valkey, port: 6379, targetPort: valkey}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tcn-store
spec:
  podSelector:
    matchLabels: {app: tcn-store}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: tcn}
      ports:
        - {port: valkey}
