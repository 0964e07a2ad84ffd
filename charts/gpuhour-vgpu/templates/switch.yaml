apiVersion: v1
kind: ConfigMap
{{ include "vgpu.metadata" (dict "root" . "part" "switch" "name" "gpuhour-vgpu") }}
{{- if kindIs "bool" .Values.enabled_xgpu_burst }}
data:
  enabled_xgpu_burst: {{ quote .Values.enabled_xgpu_burst }}
{{- end }}
