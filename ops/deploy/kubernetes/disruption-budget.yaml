apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: freshrecall
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow # a worker that is not ready serves nobody, and must not hold up a drain
  selector:
    matchLabels: { app.kubernetes.io/name: freshrecall }
