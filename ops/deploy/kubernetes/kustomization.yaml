# Three workers on a Kafka cluster that you already have. docs/kubernetes.md shows the overlay and the secrets to add.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - service-account.yaml
  - services.yaml
  - stateful-set.yaml
  - disruption-budget.yaml
  - backups.yaml
  - service-monitor.yaml

# Its name ends in a hash, so a change of settings restarts the workers one by one.
configMapGenerator:
  - name: freshrecall
    files: [freshrecall.toml]

labels:
  - pairs: { app.kubernetes.io/name: freshrecall }
