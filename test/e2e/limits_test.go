//go:build lab

package e2e

import (
	"time"

	"github.com/nodeagent/nodeagent/internal/config"
)

// A wait ends as soon as its thing has happened, so a generous limit costs a passing test nothing.
const (
	// patience limits a wait for something that no timer holds back, however busy the machine is.
	patience = 2 * time.Minute
	// noTimer parts a drain that followed the traffic from one that sat out a timer. By default the
	// shortest of those is the 100 s for which a node waits for its turn.
	noTimer = 90 * time.Second
)

// wholeDrain limits a wait for anything that a drain may take until its deadline to do.
var wholeDrain = config.Default().Timeout + time.Minute
