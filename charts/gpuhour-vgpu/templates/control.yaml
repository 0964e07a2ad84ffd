{{- $it := dict "root" . "part" "control" }}
{{- $host := printf "gpuhour-vgpu-control.%s.svc" .Release.Namespace }}
{{- $ca := b64enc .Values.tls.ca }}
{{- if ne (empty .Values.tls.secret) (empty .Values.tls.ca) }}
{{- fail "tls.secret and tls.ca go together: the Secret with your certificate, and its authority as PEM." }}
{{- else if not .Values.tls.secret }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace "gpuhour-vgpu-tls").data | default dict }}
{{- if not (and (get $kept "ca.crt") (get $kept "tls.crt") (get $kept "tls.key")) }}
{{- /* The authority's key is thrown away, so it vouches for this certificate alone. */}}
{{- $authority := genCAWithKey "gpuhour-vgpu" 36500 (genPrivateKey "ecdsa") }}
{{- $own := genSignedCertWithKey "gpuhour-vgpu-control" nil (list $host) 36500 $authority (genPrivateKey "ecdsa") }}
{{- $kept = dict "ca.crt" (b64enc $authority.Cert) "tls.crt" (b64enc $own.Cert) "tls.key" (b64enc $own.Key) }}
{{- end }}
{{- $ca = get $kept "ca.crt" }}
apiVersion: v1
kind: Secret
{{ include "vgpu.metadata" (dict "root" . "part" "tls") }}
type: kubernetes.io/tls
data: {{ toJson $kept }}
---
{{- end }}
{{ include "vgpu.webhooks" (dict "root" . "ca" $ca) }}
---
apiVersion: v1
kind: Service
{{ include "vgpu.metadata" $it }}
spec:
  selector: {{- include "vgpu.selector" $it | nindent 4 }}
  ports: [{name: webhook, port: 443, targetPort: webhook}]
---
apiVersion: apps/v1
kind: Deployment
{{ include "vgpu.metadata" $it }}
spec:
  replicas: {{ .Values.control.replicas }}
  strategy: {type: RollingUpdate, rollingUpdate: {maxUnavailable: 0}}
  selector:
    matchLabels: {{- include "vgpu.selector" $it | nindent 6 }}
  template:
    {{- include "vgpu.pod" (merge (dict "port" 8080 "annotations" (dict "checksum/authority" (sha256sum $ca))) $it) | nindent 4 }}
      volumes:
        - {name: tls, secret: {secretName: {{ .Values.tls.secret | default "gpuhour-vgpu-tls" | quote }}}}
        - {name: tmp, emptyDir: {}}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "vgpu.selector" $it | nindent 14 }}
      containers:
        - name: control
          {{- include "vgpu.image" . | nindent 10 }}
          args:
            - vgpu
            - control
            - --namespace={{ .Release.Namespace }}
            - --tls=/etc/gpuhour/tls
            - --port=10250  # the kubelet's, which the firewalls of private clusters let the API server reach
            - --health-port=8080
            - --volcano={{ .Values.volcano }}
            - --replace-after={{ int .Values.control.replaceAfterSeconds }}
          resources: {{ toJson .Values.control.resources }}
          ports:
            - {name: webhook, containerPort: 10250}
            - {name: http, containerPort: 8080}
          startupProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 2, timeoutSeconds: 5, failureThreshold: 150}
          livenessProbe: {httpGet: {path: /healthz, port: http}, periodSeconds: 20, timeoutSeconds: 10, failureThreshold: 6}
          readinessProbe: {httpGet: {path: /readyz, port: http}, timeoutSeconds: 10}
          lifecycle: {preStop: {sleep: {seconds: 5}}}  # until the Service has stopped leading here
          volumeMounts:
            - {name: tls, mountPath: /etc/gpuhour/tls, readOnly: true}
            - {name: tmp, mountPath: /tmp}
          {{- include "vgpu.restricted" . | nindent 10 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "vgpu.metadata" $it }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "vgpu.selector" $it | nindent 6 }}
---
# A failed hook stops `helm uninstall` before it takes the daemon from under containers that share a card.
apiVersion: batch/v1
kind: Job
{{- $hook := dict "helm.sh/hook" "pre-delete" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{ include "vgpu.metadata" (dict "root" . "part" "nothing-left" "annotations" $hook) }}
spec:
  backoffLimit: 0
  template:
    spec:
      {{- include "vgpu.podFields" $it | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: status
          {{- include "vgpu.image" . | nindent 10 }}
          args: [vgpu, burst, status, --namespace={{ .Release.Namespace }}, --require-empty]
          resources: {{ toJson .Values.control.resources }}
          {{- include "vgpu.restricted" . | nindent 10 }}
