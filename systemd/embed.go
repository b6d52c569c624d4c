// Package systemd embeds the files that the agent installs on a host.
package systemd

import _ "embed"

// LogindDropIn raises logind's delay cap. The agent fills in its two values.
//
//go:embed zz-nodeagent.conf
var LogindDropIn string
