{{/*
Each takes a dict of `root` and `part`. Names do not depend on the release's, so Helm refuses a second
release, whose controller would hand out the same cards.
*/}}

{{- define "vgpu.selector" -}}
app.kubernetes.io/name: gpuhour-vgpu
app.kubernetes.io/component: {{ .part }}
{{- end }}

{{- define "vgpu.labels" -}}
{{ include "vgpu.selector" . }}
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/version: {{ .root.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .root.Release.Service }}
{{- end }}

{{/* Also takes `name`, `labels`, `annotations`, and `clusterWide`. */}}
{{- define "vgpu.metadata" -}}
metadata:
  name: {{ .name | default (printf "gpuhour-vgpu-%s" .part) }}
  {{- if not .clusterWide }}
  namespace: {{ quote .root.Release.Namespace }}
  {{- end }}
  labels: {{ merge (include "vgpu.labels" . | fromYaml) (.labels | default dict) | toJson }}
  {{- with .annotations }}
  annotations: {{ toJson . }}
  {{- end }}
{{- end }}

{{/* A binding, then the head of its role, whose rules follow. Also takes `clusterWide`. */}}
{{- define "vgpu.role" -}}
{{- $kind := ternary "Role" "ClusterRole" (not .clusterWide) -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
{{ include "vgpu.metadata" . }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: gpuhour-vgpu-{{ .part }}}
subjects: [{kind: ServiceAccount, name: gpuhour-vgpu-{{ .part }}, namespace: {{ quote .root.Release.Namespace }}}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
{{ include "vgpu.metadata" . }}
rules:
{{- end }}

{{/* A binding, then the head of its admission policy, whose spec follows. */}}
{{- define "vgpu.admission" -}}
{{- $metadata := include "vgpu.metadata" (merge (dict "clusterWide" true) .) -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
{{ $metadata }}
spec: {policyName: gpuhour-vgpu-{{ .part }}, validationActions: [Deny]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
{{ $metadata }}
spec:
  failurePolicy: Fail
{{- end }}

{{/* The user name of a part's service account, quoted for CEL. */}}
{{- define "vgpu.user" -}}
'system:serviceaccount:{{ .root.Release.Namespace }}:gpuhour-vgpu-{{ .part }}'
{{- end }}

{{/* CEL: some container of the pod has a limit above zero whose name matches. Takes the regular expression. */}}
{{- define "vgpu.asksFor" -}}
[dyn(object).spec.?containers.orValue([]), dyn(object).spec.?initContainers.orValue([])].exists(kind, kind.exists(one, one.?resources.?limits.orValue({}).exists(name, name.matches('{{ . }}') && one.resources.limits[name] != '0')))
{{- end }}

{{/* A pod's template down to the fields that the values set. Also takes `port` and `annotations`. */}}
{{- define "vgpu.pod" -}}
{{- $own := index .root.Values .part -}}
{{- $scrape := ternary dict (dict "prometheus.io/scrape" "true" "prometheus.io/port" (toString .port)) .root.Values.podMonitor.enabled -}}
metadata:
  labels: {{ merge (include "vgpu.labels" . | fromYaml) $own.podLabels | toJson }}
  annotations: {{ merge dict (.annotations | default dict) $own.podAnnotations $scrape | toJson }}
spec:
  {{- include "vgpu.podFields" . | nindent 2 }}
{{- end }}

{{- define "vgpu.podFields" -}}
serviceAccountName: gpuhour-vgpu-{{ .part }}
enableServiceLinks: false  # their variables would begin with GPUHOUR_, as our settings do
{{- with .root.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $field := list "nodeSelector" "tolerations" "affinity" "priorityClassName" "runtimeClassName" }}
{{- with index $.root.Values $.part $field }}
{{ $field }}: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes the root. */}}
{{- define "vgpu.image" -}}
{{- with .Values.image -}}
image: {{ ternary (printf "%s:%s" .repository (.tag | default $.Chart.AppVersion)) (printf "%s@%s" .repository .digest) (empty .digest) | quote }}
imagePullPolicy: {{ .pullPolicy }}
{{- end }}
command: [gpuhour]
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{- define "vgpu.restricted" -}}
securityContext:
  runAsNonRoot: true
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
{{- end }}
