# For one rollout: the first worker to restart has all the others take up its `[model]` settings.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

patches:
  - target: { kind: StatefulSet, name: freshrecall }
    patch: |-
      - { op: add, path: /spec/template/spec/containers/0/args/-, value: --change-settings }
