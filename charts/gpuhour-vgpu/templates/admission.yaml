{{- $control := include "vgpu.user" (dict "root" . "part" "control") }}
{{- $own := "['gpuhour.io/vgpu-card', 'gpuhour.io/vgpu-node', 'gpuhour.io/vgpu-policy']" }}
{{- /* Policies, not webhooks: they hold while the webhook is down, and never keep a pod from being deleted. */}}
{{ include "vgpu.admission" (dict "root" . "part" "new-pods") }}
  matchConstraints:
    resourceRules:
      # A binding's annotations are copied to its pod.
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods, pods/binding, bindings]}
  validations:
    - expression: >-
        !{{ $own }}.exists(key, key in object.metadata.?annotations.orValue({}))
        && !('gpuhour.io/vgpu-policy' in object.metadata.?labels.orValue({}))
      reason: Forbidden
      message: >-
        gpuhour.io/vgpu-card, gpuhour.io/vgpu-node and gpuhour.io/vgpu-policy are set when a pod is given its
        card. Remove them from its annotations and labels. A copy of a pod must also lose its node affinity.
---
{{ include "vgpu.admission" (dict "root" . "part" "gated-pods") }}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  validations:
    # The scheduler would bind it by the node's totals, and the node would never start it.
    - expression: >-
        !{{ include "vgpu.asksFor" (include "vgpu.resources" .) }}
        || object.spec.?schedulingGates.orValue([]).exists(one, one.name == 'gpuhour.io/vgpu')
      reason: Forbidden
      message: >-
        The pod asks for a virtual GPU without the scheduling gate gpuhour.io/vgpu, so it would get no card.
        Put the request in the pod's own limits, and keep other webhooks from adding it or removing the gate.
---
{{ include "vgpu.admission" (dict "root" . "part" "changed-pods") }}
  matchConstraints:
    resourceRules:
      # An update of the status can change annotations and labels too.
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods, pods/status]}
  variables:
    - {name: noted, expression: "object.metadata.?annotations.orValue({})"}
    - {name: wasNoted, expression: "oldObject.metadata.?annotations.orValue({})"}
    - {name: labels, expression: "object.metadata.?labels.orValue({})"}
    - {name: hadLabels, expression: "oldObject.metadata.?labels.orValue({})"}
    - {name: gated, expression: "object.spec.?schedulingGates.orValue([]).exists(one, one.name == 'gpuhour.io/vgpu')"}
    - {name: wasGated, expression: "oldObject.spec.?schedulingGates.orValue([]).exists(one, one.name == 'gpuhour.io/vgpu')"}
    - {name: ours, expression: "request.userInfo.username == {{ $control }}"}
  validations:
    - expression: >-
        variables.ours || ({{ $own }}.all(key, variables.noted[?key] == variables.wasNoted[?key])
        && variables.labels[?'gpuhour.io/vgpu-policy'] == variables.hadLabels[?'gpuhour.io/vgpu-policy'])
      reason: Forbidden
      message: >-
        gpuhour.io/vgpu-card, gpuhour.io/vgpu-node and gpuhour.io/vgpu-policy record who has which card, and only
        the controller sets them. Make the pod anew to have another card chosen.
    - expression: variables.ours || variables.gated || !variables.wasGated
      reason: Forbidden
      message: >-
        The scheduling gate gpuhour.io/vgpu is lifted when the pod is given a card. Its events say why it waits.
    - expression: >-
        !('gpuhour.io/vgpu-card' in variables.wasNoted)
        || variables.labels[?'xgpu.burst/enabled'] == variables.hadLabels[?'xgpu.burst/enabled']
      reason: Forbidden
      message: >-
        The label xgpu.burst/enabled cannot change once a pod has its card. Change it in the pod template.
    # RBAC cannot say which pods the controller may patch, or which fields.
    - expression: >-
        !variables.ours || (variables.wasGated && !variables.gated
        && object.spec.containers == oldObject.spec.containers
        && object.spec.?initContainers == oldObject.spec.?initContainers)
      reason: Forbidden
      message: The controller of virtual GPUs may only pin a pod that waits at its gate.
---
{{ include "vgpu.admission" (dict "root" . "part" "own-cards") }}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}
  matchConditions:
    - name: by-the-device-plugin
      expression: request.userInfo.username == {{ include "vgpu.user" (dict "root" . "part" "node") }}
  variables:
    - {name: noted, expression: "object.metadata.?annotations.orValue({})"}
    - {name: wasNoted, expression: "oldObject.metadata.?annotations.orValue({})"}
  validations:
    # A pod's token names its node.
    - expression: >-
        object.metadata.name in request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([object.metadata.name])
        && object.spec == oldObject.spec
        && object.metadata.?labels == oldObject.metadata.?labels
        && object.metadata.?finalizers == oldObject.metadata.?finalizers
        && dyn(object.metadata).?ownerReferences == dyn(oldObject.metadata).?ownerReferences
        && [variables.noted, variables.wasNoted].all(each, each.all(key,
        key == 'gpuhour.io/vgpu-cards' || variables.noted[?key] == variables.wasNoted[?key]))
      reason: Forbidden
      message: The device plugin of virtual GPUs may change only gpuhour.io/vgpu-cards, on its own node.
