# For a `backup.location` in an object store: leaves out the shared volume.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

patches:
  - patch: |-
      apiVersion: v1
      kind: PersistentVolumeClaim
      metadata: { name: freshrecall-backups }
      $patch: delete
  - patch: |-
      apiVersion: apps/v1
      kind: StatefulSet
      metadata: { name: freshrecall }
      spec:
        template:
          spec:
            containers:
              - name: worker
                volumeMounts:
                  - { mountPath: /backups, $patch: delete }
            volumes:
              - { name: backups, $patch: delete }
