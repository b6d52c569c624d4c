package gcp

import (
	"context"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/nodeagent/nodeagent/internal/cloud/gcp/gcpclient"
)

const (
	// gpuWarning is the hour that a machine with GPUs gets before maintenance stops it, less a margin.
	gpuWarning = 59 * time.Minute
	// askFor bounds the reads of the machine type, which delay a drain that may have only a minute.
	askFor = 2 * time.Second
)

// machine tells how much notice of maintenance an instance gets.
type machine struct {
	client *gcpclient.Client
	// nodeHasGPU says whether the Node shows one. The metadata does not list attached GPUs.
	nodeHasGPU func() bool
}

// getsAnHour is false in any doubt: a deadline that is too late would lose the node in mid-drain.
// Google documents the hour neither for Spot VMs, nor for A3 Ultra and the A4 series.
func (m machine) getsAnHour(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, askFor)
	defer cancel()
	read := func(key string) string {
		value, _ := m.client.Metadata(ctx, key, "") // a failure gives no text
		return strings.TrimSpace(value.Text)
	}
	machineType := path.Base(read("machine-type"))
	series, _, _ := strings.Cut(machineType, "-")
	builtIn := slices.Contains([]string{"a2", "a3", "g2", "g4"}, series) && !strings.HasPrefix(machineType, "a3-ultragpu")
	// A custom type that names no series is an N1.
	attached := (series == "n1" || series == "custom") && m.nodeHasGPU()
	return (builtIn || attached) && read("scheduling/preemptible") == "FALSE"
}
