apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: freshrecall
spec:
  jobLabel: app.kubernetes.io/name # the alert rules expect the job `freshrecall`
  selector:
    matchLabels: { app.kubernetes.io/name: freshrecall, app.kubernetes.io/component: workers }
  endpoints:
    - port: http
      path: /metrics
      interval: 15s
      authorization:
        credentials: { name: freshrecall-scrape, key: token }
