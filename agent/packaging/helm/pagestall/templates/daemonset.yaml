{{- /* TLS may only add lines here and in podmonitor.yaml: they become the plain manifests' "#tls" lines. */}}
{{- $tls := .Values.tls.existingSecret }}
{{- $capabilities := list "BPF" "PERFMON" "SYSLOG" }}
{{- if .Values.functionNames }}{{ $capabilities = append $capabilities "SYS_PTRACE" }}{{ end }}
{{- if .Values.sysAdmin }}{{ $capabilities = append $capabilities "SYS_ADMIN" }}{{ end }}
{{- $env := dict
  "PAGESTALL_LISTEN" ":19435"
  "PAGESTALL_NODE_NAME" "$(NODE_NAME)"
  "PAGESTALL_RECORD" "/var/lib/pagestall"
  "PAGESTALL_TOKEN_FILE" "/etc/pagestall/token"
  "PAGESTALL_URL" (.Values.url | trimSuffix "/" | default "http://$(POD_IP):19435") }}
{{- if $tls }}
{{- $_ := set $env "PAGESTALL_TLS_CERT" "/etc/pagestall/tls.crt" }}
{{- $_ := set $env "PAGESTALL_TLS_KEY" "/etc/pagestall/tls.key" }}
{{- end }}
{{- range $name, $value := .Values.env }}
{{- /* Helm reads every number as a float, and would print a large one with an exponent. */}}
{{- $_ := set $env $name (kindIs "float64" $value | ternary (int64 $value) $value) }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: pagestall
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "pagestall.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "pagestall.labels" . | nindent 6 }}
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      # One node at a time takes hours on a fleet. A surge cannot work: the old pod locks the record.
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        {{- include "pagestall.labels" . | nindent 8 }}
    spec:
      hostPID: true
      priorityClassName: {{ .Values.priorityClassName | default "pagestall" }}
      automountServiceAccountToken: false
      # A Service named pagestall would otherwise add PAGESTALL_* variables, which are options.
      enableServiceLinks: false
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: pagestall
          image: {{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
          args:
            - daemon
            {{- if and $tls (not .Values.url) (not .Values.env.PAGESTALL_URL) }}
            # It overrides PAGESTALL_URL.
            - --url=https://$(POD_IP):19435
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            {{- range $name, $value := $env }}
            - {name: {{ $name }}, value: {{ quote $value }}}
            {{- end }}
          ports:
            - name: metrics
              containerPort: 19435
          # A node that thrashes answers slowly, and that is when the agent matters.
          readinessProbe:
            httpGet:
              path: /readyz
              port: metrics
              {{- if $tls }}
              scheme: HTTPS
              {{- end }}
            timeoutSeconds: 10
          livenessProbe:
            httpGet:
              path: /healthz
              port: metrics
              {{- if $tls }}
              scheme: HTTPS
              {{- end }}
            timeoutSeconds: 10
            periodSeconds: 30
            failureThreshold: 6
          {{- with .Values.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          securityContext:
            # Kubernetes gives added capabilities to uid 0 only.
            runAsUser: 0
            capabilities:
              drop: [ALL]
              # SYS_PTRACE lets reports name the functions of other pods: see docs/deploy.md.
              add: [{{ join ", " $capabilities }}]
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            {{- with .Values.seccompProfile }}
            seccompProfile:
              {{- toYaml . | nindent 14 }}
            {{- end }}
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
                  name: {{ include "pagestall.tokenSecret" . }}
                  items:
                    - {key: token, path: token}
              {{- if $tls }}
              - secret:
                  name: {{ $tls }}
                  items:
                    - {key: tls.crt, path: tls.crt}
                    - {key: tls.key, path: tls.key}
              {{- end }}
        # The record is kept on the node, so that it outlives the pod.
        - name: record
          hostPath: {path: /var/lib/pagestall, type: DirectoryOrCreate}
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        # The links here name the pods. The logs that they point to are not mounted.
        - name: pod-names
          hostPath: {path: /var/log/containers, type: DirectoryOrCreate}
