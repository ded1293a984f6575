# For TLS and a token, make the secret as in docs/deploy.md and remove each "#tls " prefix.
apiVersion: v1
kind: Namespace
metadata:
  name: pagestall
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
# A priority above ordinary pods, so that a node that is short of memory does not evict the agent.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: pagestall
value: 1000000
preemptionPolicy: Never
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: pagestall
  namespace: pagestall
  labels:
    app.kubernetes.io/name: pagestall
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: pagestall
  template:
    metadata:
      labels:
        app.kubernetes.io/name: pagestall
    spec:
      hostPID: true
      priorityClassName: pagestall
      automountServiceAccountToken: false
      # A Service named pagestall would otherwise add PAGESTALL_* variables, which are options.
      enableServiceLinks: false
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: pagestall
          # Build it from the Containerfile, and prefix the name with your registry.
          image: pagestall:0.1.0
          args: [daemon]
          env:
            - name: PAGESTALL_LISTEN
              # Listen on every address, IPv4 and IPv6.
              value: ":19435"
            - name: PAGESTALL_RECORD
              value: /var/lib/pagestall
#tls             - {name: PAGESTALL_TLS_CERT, value: /etc/pagestall/tls.crt}
#tls             - {name: PAGESTALL_TLS_KEY, value: /etc/pagestall/tls.key}
#tls             - {name: PAGESTALL_TOKEN_FILE, value: /etc/pagestall/token}
          ports:
            - name: metrics
              containerPort: 19435
          readinessProbe:
            httpGet:
              path: /readyz
              port: metrics
#tls               scheme: HTTPS
          livenessProbe:
            httpGet:
              path: /healthz
              port: metrics
#tls               scheme: HTTPS
            # A node that thrashes answers slowly, and that is when its counters matter.
            timeoutSeconds: 10
            periodSeconds: 30
            failureThreshold: 6
          resources:
            requests:
              cpu: 50m
              memory: 128Mi
            limits:
              memory: 512Mi
          securityContext:
            # Kubernetes gives added capabilities to uid 0 only.
            runAsUser: 0
            capabilities:
              drop: [ALL]
              # Add SYS_PTRACE to get function names in triggered profiles: see docs/deploy.md.
              add: [BPF, PERFMON, SYSLOG]
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            # SELinux's default type for containers may not load BPF programs.
            seLinuxOptions:
              type: spc_t
          volumeMounts:
            - name: cgroups
              mountPath: /sys/fs/cgroup
              readOnly: true
            - name: record
              mountPath: /var/lib/pagestall
#tls             - {name: access, mountPath: /etc/pagestall, readOnly: true}
      volumes:
#tls         - {name: access, secret: {secretName: pagestall}}
        # The record is kept on the node, so that it outlives the pod.
        - name: record
          hostPath:
            path: /var/lib/pagestall
            type: DirectoryOrCreate
        - name: cgroups
          hostPath:
            path: /sys/fs/cgroup
            type: Directory
