{{- if not .Values.priorityClassName }}
# A priority above ordinary pods, so that a node that is short of memory does not evict the agent.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: pagestall
  labels:
    {{- include "pagestall.labels" . | nindent 4 }}
value: 1000000
preemptionPolicy: Never
{{- end }}
