// Package config holds the agent's settings and reads them from the optional YAML file.
package config

import "time"

// Config is every setting. The zero value is not usable: start from Default.
type Config struct {
	Timeout    time.Duration `yaml:"timeout"`
	NodeGroups []NodeGroup   `yaml:"nodeGroups"`
	// ControlPlane lets the agent drain control-plane nodes too.
	ControlPlane bool `yaml:"controlPlane"`
	// ObserveOnly reports what the agent would do, and changes and holds nothing.
	ObserveOnly bool      `yaml:"observeOnly"`
	Listen      string    `yaml:"listen"`
	Log         Log       `yaml:"log"`
	Triggers    Triggers  `yaml:"triggers"`
	Turns       Turns     `yaml:"turns"`
	Kubelet     Kubelet   `yaml:"kubelet"`
	Reboot      Reboot    `yaml:"reboot"`
	Metrics     Metrics   `yaml:"metrics"`
	Webhook     Webhook   `yaml:"webhook"`
	Balancers   Balancers `yaml:"balancers"`
	Traffic     Traffic   `yaml:"traffic"`
	Pods        Pods      `yaml:"pods"`
	AWS         AWS       `yaml:"aws"`
	GCP         GCP       `yaml:"gcp"`
	HAProxy     HAProxy   `yaml:"haproxy"`
	PreStop     PreStop   `yaml:"preStop"`
}

// NodeGroup sets the timeout of the nodes that a label selector matches. The first match wins.
type NodeGroup struct {
	Selector string        `yaml:"selector"`
	Timeout  time.Duration `yaml:"timeout"`
}

// Log sets what is logged and how.
type Log struct {
	Level  string `yaml:"level"`  // debug, info, warn or error
	Format string `yaml:"format"` // text or json
}

// Triggers chooses among the triggers that need no cloud.
type Triggers struct {
	Shutdown  bool     `yaml:"shutdown"`
	Evictions bool     `yaml:"evictions"`
	Cordon    bool     `yaml:"cordon"`
	Taints    []string `yaml:"taints"`
}

// Reboot says whether a request may end in one.
type Reboot struct {
	Allowed bool `yaml:"allowed"`
}

// Balancers describes the balancers whose API the agent does not know.
type Balancers struct {
	// Settle is the longest that one goes on sending after the label is set.
	Settle time.Duration `yaml:"settle"`
	// HealthyAfter is how long one takes to start using a node that has gained a Local endpoint.
	HealthyAfter time.Duration `yaml:"healthyAfter"`
	// FailChecks fails the health checks at kube-proxy's ports and the traffic's own. /in-service always fails.
	FailChecks bool `yaml:"failChecks"`
}

// Traffic sets when an entrance counts as drained.
type Traffic struct {
	IdleAfter  time.Duration `yaml:"idleAfter"`
	QuietFloor time.Duration `yaml:"quietFloor"`
	HostPorts  []uint16      `yaml:"hostPorts"`
	// EditResponses lets the agent edit HTTP responses, so that kept-alive clients leave.
	EditResponses bool `yaml:"editResponses"`
	// KubeProxy is kube-proxy's metrics address. If nothing answers there, the table is not trusted.
	KubeProxy string `yaml:"kubeProxy"`
}

// Pods sets how pods are moved.
type Pods struct {
	// Move is off for an agent that may not write to pods.
	Move            bool          `yaml:"move"`
	ReplaceFirst    bool          `yaml:"replaceFirst"`
	MaxReplacements int           `yaml:"maxReplacements"`
	StreamGrace     time.Duration `yaml:"streamGrace"`
}

// AWS applies to nodes whose provider ID starts with aws://.
type AWS struct {
	// LoadBalancers lets the agent deregister targets itself.
	LoadBalancers bool `yaml:"loadBalancers"`
	// ClusterName narrows discovery to groups tagged for this cluster.
	ClusterName string `yaml:"clusterName"`
	// TargetGroups are ARNs or names that are always looked at.
	TargetGroups         []string `yaml:"targetGroups"`
	ClassicLoadBalancers []string `yaml:"classicLoadBalancers"`
	// LifecycleHook is the one hook that the agent completes.
	LifecycleHook   string          `yaml:"lifecycleHook"`
	AutoScaling     bool            `yaml:"autoScaling"`
	Spot            bool            `yaml:"spot"`
	ScheduledEvents ScheduledEvents `yaml:"scheduledEvents"`
	Rebalance       Rebalance       `yaml:"rebalance"`
}

// ScheduledEvents drains ahead of EC2 maintenance.
type ScheduledEvents struct {
	Enabled  bool          `yaml:"enabled"`
	LeadTime time.Duration `yaml:"leadTime"`
}

// Rebalance drains on a spot rebalance recommendation.
type Rebalance struct {
	Enabled   bool          `yaml:"enabled"`
	UndoAfter time.Duration `yaml:"undoAfter"`
}

// Default returns the settings of an agent that has no file.
func Default() Config {
	return Config{
		Timeout:   5 * time.Minute,
		Listen:    "127.0.0.1:10286",
		Log:       Log{Level: "info", Format: "text"},
		Triggers:  Triggers{Shutdown: true, Evictions: true},
		Balancers: Balancers{Settle: 2 * time.Minute, HealthyAfter: 30 * time.Second, FailChecks: true},
		Traffic:   Traffic{IdleAfter: time.Minute, QuietFloor: 5 * time.Second, EditResponses: true, KubeProxy: "127.0.0.1:10249"},
		Pods:      Pods{Move: true, ReplaceFirst: true, MaxReplacements: 10, StreamGrace: 30 * time.Second},
		Turns:     Turns{AtOnce: "25%"},
		Reboot:    Reboot{Allowed: true},
		Webhook:   Webhook{Format: WebhookJSON},
		HAProxy:   HAProxy{AgentCheck: AgentCheck{Answer: AnswerDrain}},
		PreStop:   PreStop{Enabled: true, Port: 10288, Settle: 2 * time.Minute, Reserve: 5 * time.Second},
		GCP: GCP{
			EndpointGroups: true,
			Preemption:     GCPNotice{Enabled: true, Warning: 30 * time.Second},
			Maintenance:    GCPNotice{Enabled: true, Warning: time.Minute},
		},
		AWS: AWS{
			LoadBalancers:   true,
			LifecycleHook:   "nodeagent",
			AutoScaling:     true,
			Spot:            true,
			ScheduledEvents: ScheduledEvents{Enabled: true, LeadTime: 10 * time.Minute},
			Rebalance:       Rebalance{UndoAfter: 30 * time.Minute},
		},
	}
}
