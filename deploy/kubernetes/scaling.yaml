apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: tcn
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: tcn}
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
  behavior:
    # The streams of a replica that goes are replayed on the others, so go one at a time.
    scaleDown:
      policies:
        - {type: Pods, value: 1, periodSeconds: 60}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tcn
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: tcn}
