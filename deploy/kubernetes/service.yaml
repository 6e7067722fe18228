apiVersion: apps/v1
kind: Deployment
metadata:
  name: tcn
spec:
  selector:
    matchLabels: {app: tcn}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app: tcn}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false  # they would set TCN_PORT to a URL
      terminationGracePeriodSeconds: 35  # the drain, and 20 seconds to finish requests
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: tcn}
      containers:
        - name: tcn
          image: tcn-service
          ports:
            - {name: http, containerPort: 8000}
          env:
            - name: TCN_API_KEYS
              valueFrom:
                secretKeyRef: {name: tcn, key: api-keys}
            - name: STORE_PASSWORD
              valueFrom:
                secretKeyRef: {name: tcn, key: store-password}
            - {name: TCN_STATE_URL, value: "redis://:$(STORE_PASSWORD)@tcn-store:6379"}
            - {name: TCN_DRAIN_SECONDS, value: "5"}  # for every node to stop sending here
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {cpu: "2", memory: 3Gi}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 90
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: tcn-models, readOnly: true}
        - name: scratch
          emptyDir: {sizeLimit: 64Mi}
---
apiVersion: v1
kind: Service
metadata:
  name: tcn
spec:
  selector: {app: tcn}
  ports:
    - {name: http, port: 80, targetPort: http}
