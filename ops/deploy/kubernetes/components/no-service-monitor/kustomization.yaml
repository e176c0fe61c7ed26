# For a cluster without the Prometheus Operator.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

patches:
  - patch: |-
      apiVersion: monitoring.coreos.com/v1
      kind: ServiceMonitor
      metadata: { name: freshrecall }
      $patch: delete
