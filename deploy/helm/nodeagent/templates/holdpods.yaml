{{- $version := "" }}
{{- range list "v1beta1" "v1" }}
  {{- if $.Capabilities.APIVersions.Has (printf "admissionregistration.k8s.io/%s/MutatingAdmissionPolicy" .) }}{{ $version = . }}{{ end }}
{{- end }}
{{- if and $version .Values.holdPods (eq .Values.profile "full") (include "nodeagent.hookPort" .) }}
{{- $port := include "nodeagent.hookPort" . }}
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicy
metadata:
  name: nodeagent-hold-pods
spec:
  matchConstraints:
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system]}
        - {key: nodeagent/hold-pods, operator: NotIn, values: ["false"]}
    objectSelector:
      matchExpressions: [{key: app.kubernetes.io/name, operator: NotIn, values: [nodeagent]}]
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  # No fault here may keep a pod from being created.
  failurePolicy: Ignore
  # A mesh's proxy, which a webhook adds later, must outlive the traffic too.
  reinvocationPolicy: IfNeeded
  matchConditions:
    - name: of-a-workload-that-serves
      expression: >-
        object.metadata.?ownerReferences.orValue([]).exists(o,
        o.?controller.orValue(false) && o.kind in ['ReplicaSet', 'StatefulSet', 'DaemonSet'])
    - name: not-opted-out
      expression: object.metadata.?annotations[?'nodeagent/hold-pods'].orValue('true').trim().lowerAscii() == 'true'
    - name: on-linux
      expression: >-
        object.spec.?os.?name.orValue(object.spec.?nodeSelector[?'kubernetes.io/os'].orValue('linux')) == 'linux'
    - name: has-a-grace-period
      expression: object.spec.terminationGracePeriodSeconds > 0 && object.spec.terminationGracePeriodSeconds < 1000000
    - name: does-not-use-the-port
      expression: >-
        (object.spec.containers + object.spec.?initContainers.orValue([])).all(c,
        c.?ports.orValue([]).all(p, p.containerPort != {{ $port }}))
    - name: lacks-a-hook
      expression: object.spec.containers.exists(c, !has(c.lifecycle) || !has(c.lifecycle.preStop))
  variables:
    - name: own
      expression: >-
        object.metadata.?annotations[?'nodeagent/own-grace-period'].orValue('').matches('^[1-9][0-9]{0,5}$') ?
        int(object.metadata.annotations['nodeagent/own-grace-period']) : object.spec.terminationGracePeriodSeconds
    # Without a host, kubelet makes no call for a pod on the host's network. The path then tells the pods apart.
    - name: host
      expression: "object.spec.?hostNetwork.orValue(false) ? '127.0.0.1' : ''"
    - name: path
      expression: >-
        object.spec.?hostNetwork.orValue(false) ?
        '/drain/' + request.namespace + '/' + object.metadata.?generateName.orValue(object.metadata.?name.orValue('')) : '/drain'
  mutations:
    {{- range list "livenessProbe" "startupProbe" }}
    # A container that fails its {{ . }} is killed as soon as before.
    - patchType: ApplyConfiguration
      applyConfiguration:
        expression: >-
          Object{spec: Object.spec{containers: object.spec.containers.map(c,
          has(c.{{ . }}) && !has(c.{{ . }}.terminationGracePeriodSeconds) ?
          Object.spec.containers{name: c.name, {{ . }}: Object.spec.containers.{{ . }}{terminationGracePeriodSeconds: variables.own}} :
          Object.spec.containers{name: c.name})}}
    {{- end }}
    # The hook gets two minutes, and the application keeps its own time.
    - patchType: ApplyConfiguration
      applyConfiguration:
        expression: >-
          Object{
          metadata: Object.metadata{annotations: {'nodeagent/own-grace-period': string(variables.own)}},
          spec: Object.spec{terminationGracePeriodSeconds: variables.own + 120, containers: object.spec.containers.map(c,
          has(c.lifecycle) && has(c.lifecycle.preStop) ? Object.spec.containers{name: c.name} :
          Object.spec.containers{name: c.name, lifecycle: Object.spec.containers.lifecycle{preStop: Object.spec.containers.lifecycle.preStop{
          httpGet: Object.spec.containers.lifecycle.preStop.httpGet{host: variables.host, port: {{ $port }}, path: variables.path}}}})}}
---
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: nodeagent-hold-pods
spec: {policyName: nodeagent-hold-pods}
{{- end }}
