# It has no rights in the cluster. Annotate it to give the workers a cloud identity, for backups or Kafka.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: freshrecall
automountServiceAccountToken: false
