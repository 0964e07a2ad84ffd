{{- if .Values.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
{{ include "vgpu.metadata" (dict "root" . "part" "metrics" "labels" .Values.podMonitor.labels) }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: gpuhour-vgpu}
  podMetricsEndpoints:
    - {port: http, path: /metrics, interval: {{ .Values.podMonitor.interval }}, honorLabels: true}
{{- end }}
