package elb

import (
	"context"
	"errors"
	"net/netip"
)

// ErrConflict is what Store returns when somebody else has written the record since it was loaded.
var ErrConflict = errors.New("the shared record has changed")

// Cluster is what the provider needs from Kubernetes.
type Cluster interface {
	// Nodes lists every EC2 node. It is costly, and rarely called by any agent but the scanner.
	Nodes(ctx context.Context) ([]Node, error)
	// Bindings lists the TargetGroupBindings. A cluster without that resource has none.
	Bindings(ctx context.Context) ([]Binding, error)
	// Load reads the shared record, which is binary. One that does not exist is empty, with no error.
	Load(ctx context.Context) (data []byte, version string, err error)
	// Store replaces the version that Load gave, or fails with ErrConflict.
	Store(ctx context.Context, data []byte, version string) error
}

// Node is one of the cluster's machines.
type Node struct {
	InstanceID, Zone string
	Addrs            []netip.Addr
}

// Binding is a TargetGroupBinding. It names its group by ARN or by Name.
type Binding struct {
	ARN, Name, TargetType string
	Namespace, Service    string
	// RoleARN is set when the controller reaches the group through another role.
	RoleARN string
}
