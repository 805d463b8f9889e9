# JSON lines go to the pod's log, and metrics to port 9478.
# The namespace must admit the "privileged" pod security level.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: procfreq
  labels:
    app.kubernetes.io/name: procfreq
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: procfreq
  template:
    metadata:
      labels:
        app.kubernetes.io/name: procfreq
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9478"
    spec:
      # Without it, procfreq lists no process outside its own pod.
      hostPID: true
      automountServiceAccountToken: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: procfreq
          # Build it from the Containerfile, and push it to a registry of your own.
          image: registry.example.com/procfreq:0.1.0
          args:
            - watch
            - --root=/host
            - --hostname=$(NODE_NAME)
            - --interval=60s
            - --by=cgroup
            - --format=json
            - --listen=0.0.0.0:9478
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          ports:
            - name: metrics
              containerPort: 9478
          readinessProbe:
            tcpSocket:
              port: metrics
          # A CPU limit would throttle the collector just when the node is in trouble.
          resources:
            requests:
              # Its weight when the node is saturated. The start takes about 0.2 s of CPU time.
              cpu: 250m
              memory: 64Mi
            limits:
              memory: 512Mi
          securityContext:
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            # Where SELinux enforces, the usual container type may not load eBPF or read the host's files.
            seLinuxOptions:
              type: spc_t
            capabilities:
              drop: [ALL]
              # Debian's and Ubuntu's kernels refuse perf events without SYS_ADMIN.
              add: [BPF, PERFMON, SYS_ADMIN]
          volumeMounts:
            - {name: sys, mountPath: /host/sys, readOnly: true, mountPropagation: HostToContainer}
            - {name: proc, mountPath: /host/proc, readOnly: true}
            # Only the names of its folders are read: they tell each pod's name and namespace.
            - {name: pods, mountPath: /host/var/log/pods, readOnly: true}
      volumes:
        - {name: sys, hostPath: {path: /sys, type: Directory}}
        - {name: proc, hostPath: {path: /proc, type: Directory}}
        - {name: pods, hostPath: {path: /var/log/pods, type: Directory}}
