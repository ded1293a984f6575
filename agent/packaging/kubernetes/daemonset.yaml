# Generated from the Helm chart by `cargo xtask manifests`.
# It needs the Secret `pagestall`: see docs/deploy.md. For TLS, remove each "#tls " prefix.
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
  labels:
    app.kubernetes.io/name: pagestall
value: 1000000
preemptionPolicy: Never
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: pagestall
  namespace: pagestall
  labels:
    app.kubernetes.io/name: pagestall
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: pagestall
  # The agent opens no connection, so no egress is allowed.
  policyTypes: [Ingress, Egress]
  ingress:
    - ports:
        - port: 19435
      from:
        - namespaceSelector: {}
          podSelector:
            matchLabels:
              app.kubernetes.io/name: prometheus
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
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      # One node at a time takes hours on a fleet. A surge cannot work: the old pod locks the record.
      maxUnavailable: 10%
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
          image: pagestall:0.1.0
          args:
            - daemon
#tls             # It overrides PAGESTALL_URL.
#tls             - --url=https://$(POD_IP):19435
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - {name: PAGESTALL_LISTEN, value: ":19435"}
            - {name: PAGESTALL_NODE_NAME, value: "$(NODE_NAME)"}
            - {name: PAGESTALL_RECORD, value: "/var/lib/pagestall"}
#tls             - {name: PAGESTALL_TLS_CERT, value: "/etc/pagestall/tls.crt"}
#tls             - {name: PAGESTALL_TLS_KEY, value: "/etc/pagestall/tls.key"}
            - {name: PAGESTALL_TOKEN_FILE, value: "/etc/pagestall/token"}
            - {name: PAGESTALL_URL, value: "http://$(POD_IP):19435"}
          ports:
            - name: metrics
              containerPort: 19435
          # A node that thrashes answers slowly, and that is when the agent matters.
          readinessProbe:
            httpGet:
              path: /readyz
              port: metrics
#tls               scheme: HTTPS
            timeoutSeconds: 10
          livenessProbe:
            httpGet:
              path: /healthz
              port: metrics
#tls               scheme: HTTPS
            timeoutSeconds: 10
            periodSeconds: 30
            failureThreshold: 6
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 50m
              memory: 128Mi
          securityContext:
            # Kubernetes gives added capabilities to uid 0 only.
            runAsUser: 0
            capabilities:
              drop: [ALL]
              # SYS_PTRACE lets reports name the functions of other pods: see docs/deploy.md.
              add: [BPF, PERFMON, SYSLOG]
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile:
              type: RuntimeDefault
            # SELinux's default type for containers may not load BPF programs.
            seLinuxOptions:
              type: spc_t
          volumeMounts:
            - {name: access, mountPath: /etc/pagestall, readOnly: true}
            - {name: record, mountPath: /var/lib/pagestall}
            - {name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true}
            - {name: pod-names, mountPath: /var/log/containers, readOnly: true}
      volumes:
        - name: access
          projected:
            defaultMode: 256 # 0400
            sources:
              - secret:
                  name: pagestall
                  items:
                    - {key: token, path: token}
#tls               - secret:
#tls                   name: pagestall
#tls                   items:
#tls                     - {key: tls.crt, path: tls.crt}
#tls                     - {key: tls.key, path: tls.key}
        # The record is kept on the node, so that it outlives the pod.
        - name: record
          hostPath: {path: /var/lib/pagestall, type: DirectoryOrCreate}
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        # The links here name the pods. The logs that they point to are not mounted.
        - name: pod-names
          hostPath: {path: /var/log/containers, type: DirectoryOrCreate}
