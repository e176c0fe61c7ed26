# The workers take the backups themselves, and any of them may restore one, so all mount this.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: freshrecall-backups
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: { storage: 20Gi }
