// Package wall writes to the terminals of those who are logged in on the node.
package wall

import (
	"context"

	"github.com/nodeagent/nodeagent/internal/host"
)

// Send runs the host's wall, as a pod sees neither the host's terminals nor who is on them.
func Send(ctx context.Context, text string) error {
	return host.Run(ctx, "Say why nodeagent holds the shutdown", "/usr/bin/wall", text)
}
