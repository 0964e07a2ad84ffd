apiVersion: v2
name: gpuhour-vgpu
description: Experimental. Virtual GPUs with a guaranteed share of a card, and the idle rest lent out.
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"  # for scheduling gates, matchConditions and ValidatingAdmissionPolicy
keywords: [gpu, sharing, vgpu]
annotations:
  licenses: Apache-2.0
  gpuhour.io/stability: experimental
