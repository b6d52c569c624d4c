{{/* The start of a policy's spec: it applies to the agents' requests and no others, and names their node. */}}
{{- define "nodeagent.policyScope" -}}
failurePolicy: Fail
matchConditions:
  - name: from-an-agent
    expression: {{ include "nodeagent.isAgent" . }}
variables:
  - name: node
    expression: >-
      {{- include "nodeagent.nodeOfAgent" . | nindent 6 }}
{{- end }}

{{- define "nodeagent.isAgent" -}}
request.userInfo.?username.orValue('') == 'system:serviceaccount:{{ .Release.Namespace }}:nodeagent'
{{- if .Values.hostMode }} || 'nodeagent' in request.userInfo.?groups.orValue([]){{ end }}
{{- end }}

{{/* Empty for credentials that name no node. */}}
{{- define "nodeagent.nodeOfAgent" -}}
{{- if .Values.hostMode -}}
request.userInfo.username.startsWith('nodeagent:') ? request.userInfo.username.substring(10) :
{{ end -}}
request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
{{- end }}

{{- define "nodeagent.namesANode" -}}
- expression: variables.node != ''
  reason: Forbidden
  message: "these credentials name no node: use the token of an agent's pod, or in host mode the user nodeagent:NODE"
{{- end }}

{{/* Takes a name and the path of a map or struct. Defines a variable that lists the keys that the request changes there. */}}
{{- define "nodeagent.changed" -}}
- name: {{ index . 0 }}
  expression: >-
    [[dyn(oldObject).{{ index . 1 }}.orValue({}), dyn(object).{{ index . 1 }}.orValue({})]].map(v,
    v[0].filter(k, !(k in v[1])) + v[1].filter(k, !(k in v[0]) || v[0][k] != v[1][k]))[0]
{{- end }}

{{/* Binds a policy, and begins it. */}}
{{- define "nodeagent.policy" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: nodeagent-{{ . }}
spec: {policyName: nodeagent-{{ . }}, validationActions: [Deny]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: nodeagent-{{ . }}
{{- end }}
