{{- define "nodeagent.image" -}}
{{- $tag := .Values.image.tag | default .Chart.AppVersion }}
{{- printf "%s:%v" .Values.image.repository (kindIs "float64" $tag | ternary (int64 $tag) $tag) | quote }}
{{- end }}

{{/* The settings file: the value config, and what the other values imply. Empty if there is nothing to set. */}}
{{- define "nodeagent.config" -}}
{{- $config := deepCopy (.Values.config | default dict) }}
{{- if .Values.webhook.secretName }}
  {{- $config = mergeOverwrite $config (dict "webhook" (dict "urlFile" "/etc/nodeagent-webhook/url")) }}
{{- end }}
{{- if and .Values.podMonitor.enabled (not (dig "metrics" "listen" "" $config)) }}
  {{- $config = mergeOverwrite $config (dict "metrics" (dict "listen" ":10287")) }}
{{- end }}
{{- if eq .Values.profile "labelOnly" }}
  {{- range list "pods.move" "aws.loadBalancers" "aws.autoScaling" "gcp.endpointGroups" "haproxy.instances" }}
    {{- $key := split "." . }}
    {{- if dig $key._0 $key._1 false $config }}
      {{- fail (printf "the profile labelOnly rules out config.%s: remove one of the two" .) }}
    {{- end }}
    {{- if ne . "haproxy.instances" }}
      {{- $_ := set $config $key._0 (set (get $config $key._0 | default dict) $key._1 false) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- with $config }}{{ toYaml . }}{{ end }}
{{- end }}

{{/* Each of these three is empty for no. */}}
{{- define "nodeagent.drains" -}}
{{ if not (dig "observeOnly" false (.Values.config | default dict)) }}yes{{ end }}
{{- end }}

{{- define "nodeagent.plansPods" -}}
{{ if dig "pods" "move" true (include "nodeagent.config" . | fromYaml) }}yes{{ end }}
{{- end }}

{{- define "nodeagent.movesPods" -}}
{{ and (include "nodeagent.drains" .) (include "nodeagent.plansPods" .) }}
{{- end }}

{{/* The host and port at which kubelet finds the address in the setting listen. */}}
{{- define "nodeagent.probeAddress" -}}
{{- $listen := dig "listen" "" (.Values.config | default dict) | default "127.0.0.1:10286" }}
{{- $host := regexReplaceAll ":[0-9]+$" $listen "" | trimAll "[]" }}
{{- if has $host (list "" "0.0.0.0" "::") }}{{ $host = "127.0.0.1" }}{{ end -}}
host: {{ quote $host }}, port: {{ splitList ":" $listen | last }}
{{- end }}

{{- define "nodeagent.securityContext" -}}
{{- if .Values.bottlerocket -}}
# Only super_t may speak to logind, and containerd drops the SELinux type of a privileged container.
seLinuxOptions: {user: system_u, role: system_r, type: super_t, level: s0}
capabilities: {add: [NET_ADMIN, NET_RAW, SYS_ADMIN]}
{{- else -}}
privileged: true
{{- end }}
readOnlyRootFilesystem: true
{{- end }}

{{- define "nodeagent.subjects" -}}
subjects:
  - {kind: ServiceAccount, name: nodeagent, namespace: {{ quote .Release.Namespace }}}
  {{- if .Values.hostMode }}
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: nodeagent}
  {{- end }}
{{- end }}

{{- define "nodeagent.placement" -}}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- with .Values.nodeSelector }}
nodeSelector:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .Values.tolerations }}
tolerations:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* Empty if the agent does not answer the preStop hook. */}}
{{- define "nodeagent.hookPort" -}}
{{- $config := .Values.config | default dict }}
{{- if and (include "nodeagent.drains" .) (dig "preStop" "enabled" true $config) }}{{ dig "preStop" "port" 10288 $config | int }}{{ end }}
{{- end }}
