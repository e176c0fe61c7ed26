apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: freshrecall
spec:
  replicas: 3 # the fewest that can tell which of them has drifted
  serviceName: freshrecall-workers
  podManagementPolicy: Parallel # after a full stop, no worker waits for another to catch up
  updateStrategy: { type: RollingUpdate } # a new model version needs a full stop: see docs/kubernetes.md
  minReadySeconds: 15 # time to take partitions before the next worker gives up its own
  selector:
    matchLabels: { app.kubernetes.io/name: freshrecall }
  template:
    metadata:
      labels: { app.kubernetes.io/name: freshrecall }
    spec:
      serviceAccountName: freshrecall
      enableServiceLinks: false
      terminationGracePeriodSeconds: 120 # a worker writes a checkpoint as it stops
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: freshrecall }
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: freshrecall }
      containers:
        - name: worker
          image: freshrecall
          args: [serve]
          # Variables and not flags, so that commands run with `kubectl exec` have the same settings.
          env:
            - { name: FRESHRECALL_CONFIG, value: /etc/freshrecall/freshrecall.toml }
            - { name: FRESHRECALL_DATA_DIR, value: /data }
            - { name: FRESHRECALL_HTTP_LISTEN, value: "0.0.0.0:8080" }
            # The service leads to a ready worker, for a snapshot. The live page shows the health of those named after it.
            - name: FRESHRECALL_WORKER_PEERS
              value: >-
                http://freshrecall:8080,
                http://freshrecall-0.freshrecall-workers:8080,
                http://freshrecall-1.freshrecall-workers:8080,
                http://freshrecall-2.freshrecall-workers:8080
          envFrom:
            - secretRef: { name: freshrecall }
          ports:
            - { name: http, containerPort: 8080 }
          # /healthz answers while a worker loads and catches up, so a large state needs no longer a start.
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 3
            failureThreshold: 2
          lifecycle:
            preStop: # requests keep coming until every node has dropped the pod from the service
              exec: { command: [sleep, "5"] }
          # For a state of up to 1.5 GB: see docs/runbook.md. A limit on CPU would add pauses to every list.
          resources:
            requests: { cpu: "2", memory: 4Gi }
            limits: { memory: 4Gi }
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          terminationMessagePolicy: FallbackToLogsOnError # a worker's last line gives the cause and the remedy
          volumeMounts:
            - { name: data, mountPath: /data }
            - { name: backups, mountPath: /backups }
            - { name: settings, mountPath: /etc/freshrecall, readOnly: true }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: backups
          persistentVolumeClaim: { claimName: freshrecall-backups }
        - name: settings
          configMap: { name: freshrecall }
        - name: tmp
          emptyDir: {}
  volumeClaimTemplates:
    - metadata:
        name: data
        labels: { app.kubernetes.io/name: freshrecall, app.kubernetes.io/component: data }
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 20Gi }
