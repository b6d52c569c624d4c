package main

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/nodeagent/nodeagent/internal/drain/step"
)

const (
	// gcPercent is half the usual. The heap of a drain leaves gaps and bookkeeping that last.
	gcPercent       = 50
	startUpTakes    = 2 * time.Second
	memoryLookEvery = 10 * time.Second
	// worthReturning is a little more than an idle agent allocates between two of the runtime's own collections.
	worthReturning = 1 << 20
)

// keepMemorySmall gives garbage back to the node after each burst of work, until ctx ends.
// The runtime by itself keeps room for the next burst.
func keepMemorySmall(ctx context.Context) {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	var stats runtime.MemStats
	returnMemory(ctx, debug.FreeOSMemory, func() heap {
		runtime.ReadMemStats(&stats)
		return heap{allocated: stats.TotalAlloc, held: stats.HeapSys - stats.HeapReleased}
	})
}

// heap has the bytes that were ever allocated, and those that the process holds now.
type heap struct{ allocated, held uint64 }

func returnMemory(ctx context.Context, free func(), look func() heap) {
	var before heap
	var needed uint64
	for wait := startUpTakes; step.Pause(ctx, nil, wait); wait = memoryLookEvery {
		now := look()
		// Work that goes on would only take the memory again.
		if calm := now.allocated-before.allocated < worthReturning; calm && now.held >= needed+worthReturning {
			free()
			needed = look().held
		}
		// Once a drain is undone, less is needed.
		before, needed = now, min(needed, now.held)
	}
}
