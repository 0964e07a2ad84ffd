{{- range list "control" "node" }}
apiVersion: v1
kind: ServiceAccount
{{ include "vgpu.metadata" (dict "root" $ "part" .) }}
---
{{- end }}
{{- /* admission.yaml narrows both accounts' `patch`. */}}
{{ include "vgpu.role" (dict "root" . "part" "control" "clusterWide" true) }}
  - {apiGroups: [""], resources: [pods], verbs: [get, list, watch, patch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  {{- if .Values.control.replaceAfterSeconds }}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  {{- end }}
  # To tell on which nodes the scheduler would bind a pod.
  - {apiGroups: [""], resources: [nodes, namespaces, persistentvolumeclaims, persistentvolumes], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices, resourceclaims, deviceclasses, resourceclaimtemplates], verbs: [list, watch]}
---
{{ include "vgpu.role" (dict "root" . "part" "control") }}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [gpuhour-vgpu], verbs: [get, patch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [gpuhour-vgpu], verbs: [get, update]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
---
{{ include "vgpu.role" (dict "root" . "part" "node" "clusterWide" true) }}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
