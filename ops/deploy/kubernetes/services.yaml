# For rankers, producers and peers: the workers that are ready.
apiVersion: v1
kind: Service
metadata:
  name: freshrecall
spec:
  selector: { app.kubernetes.io/name: freshrecall }
  ports:
    - { name: http, port: 8080, targetPort: http }
---
# For operators and Prometheus: every worker, ready or not, as freshrecall-0.freshrecall-workers and so on.
apiVersion: v1
kind: Service
metadata:
  name: freshrecall-workers
  labels: { app.kubernetes.io/component: workers }
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app.kubernetes.io/name: freshrecall }
  ports:
    - { name: http, port: 8080, targetPort: http }
