{{/* The fields that every webhook has. Takes `root`, `ca`, `name` and `path`. */}}
{{- define "vgpu.webhook" -}}
name: {{ .name }}.vgpu.gpuhour.io
admissionReviewVersions: [v1]
sideEffects: None
clientConfig:
  caBundle: {{ .ca }}
  service: {namespace: {{ quote .root.Release.Namespace }}, name: gpuhour-vgpu-control, port: 443, path: /{{ .path }}}
{{- end }}

{{- define "vgpu.resources" -}}
^volcano[.]sh/gpu-(mem[.]128Mi|core[.]percentage)$
{{- end }}

{{/* Takes `root` and `ca`. The API server itself tests the conditions, so no other request waits for us. */}}
{{- define "vgpu.webhooks" -}}
{{- $metadata := include "vgpu.metadata" (dict "root" .root "part" "control" "name" "gpuhour-vgpu" "clusterWide" true) -}}
{{- $others := "^(nvidia[.]com/(gpu|mig-)|volcano[.]sh/(vgpu-|gpu-number|gpu-memory)|(aliyun|alibabacloud)[.]com/gpu|tencent[.]com/vcuda|tke[.]cloud[.]tencent[.]com/qgpu|koordinator[.]sh/gpu)" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
{{ $metadata }}
webhooks:
  - {{ include "vgpu.webhook" (merge (dict "name" "pods" "path" "pods") .) | nindent 4 | trim }}
    failurePolicy: Fail
    reinvocationPolicy: IfNeeded
    timeoutSeconds: 10
    rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
    matchConditions:
      - name: asks-for-a-virtual-gpu
        expression: {{ include "vgpu.asksFor" (include "vgpu.resources" .) | quote }}
  - {{ include "vgpu.webhook" (merge (dict "name" "others" "path" "others") .) | nindent 4 | trim }}
    failurePolicy: Ignore
    timeoutSeconds: 2
    rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
    matchConditions:
      - name: asks-another-plugin-for-a-gpu
        expression: >-
          {{ include "vgpu.asksFor" $others }}
          || object.metadata.?annotations.orValue({}).exists(key, key in ['gpu-fraction', 'gpu-memory'])
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
{{ $metadata }}
webhooks:
  - {{ include "vgpu.webhook" (merge (dict "name" "switch" "path" "switch") .) | nindent 4 | trim }}
    failurePolicy: Fail
    {{- include "vgpu.switchOnly" (dict "root" .root "operations" "UPDATE") | nindent 4 }}
      - name: turned-or-tampered-with
        expression: >-
          object.?data.?enabled_xgpu_burst.orValue('false') != oldObject.?data.?enabled_xgpu_burst.orValue('false')
          || (request.userInfo.username != {{ include "vgpu.user" (dict "root" .root "part" "control") }}
          && object.metadata.?annotations[?'gpuhour.io/vgpu-placing'].orValue('')
          != oldObject.metadata.?annotations[?'gpuhour.io/vgpu-placing'].orValue(''))
  # Installing and uninstalling must work with no webhook. Without the ConfigMap, no pod is placed.
  - {{ include "vgpu.webhook" (merge (dict "name" "switch-exists" "path" "switch") .) | nindent 4 | trim }}
    failurePolicy: Ignore
    {{- include "vgpu.switchOnly" (dict "root" .root "operations" "CREATE, DELETE") | nindent 4 }}
{{- end }}

{{/* Takes `root` and `operations`. Deleting a whole collection names no object in the request. */}}
{{- define "vgpu.switchOnly" -}}
timeoutSeconds: 25
rules: [{apiGroups: [""], apiVersions: [v1], operations: [{{ .operations }}], resources: [configmaps]}]
namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: {{ quote .root.Release.Namespace }}}}
matchConditions:
  - name: the-switch
    expression: "(object != null ? object : oldObject).metadata.?name.orValue('') == 'gpuhour-vgpu'"
{{- end }}
