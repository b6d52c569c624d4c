//go:build lab

package e2e

import (
	"fmt"
	"math"
	"strings"
	"sync"
	"time"

	"github.com/nodeagent/nodeagent/test/lab"
	"github.com/nodeagent/nodeagent/test/load"
	"github.com/nodeagent/nodeagent/test/picture"
)

// leadIn is how many seconds before the power-off the picture starts.
const leadIn = 4

// tableReading is one look at a node's connections to the ingress.
type tableReading struct {
	at             time.Time
	arrivals, open int
}

// watchTable asks the node's own tools, so that the picture does not rest on the agent's word.
// A rule counts the arrivals: in the table, one that reuses a closed flow's port looks like that flow.
func watchTable(n *lab.Node) (stop func() []tableReading) {
	port := fmt.Sprint(ingressPort)
	n.Run("iptables", "-t", "raw", "-A", "PREROUTING", "-p", "tcp", "--syn", "-d", n.IP, "--dport", port)
	const look = `iptables -t raw -L PREROUTING 1 -vxn && conntrack -L -p tcp --orig-dst "$1" --orig-port-dst "$0" --state ESTABLISHED`
	var readings []tableReading
	var reader sync.WaitGroup
	done, earlier := make(chan struct{}), 0
	reader.Go(func() {
		for ticks := time.Tick(250 * time.Millisecond); !n.IsOff(); {
			at, packets := time.Now(), 0
			seen, runErr := n.TryRun("sh", "-c", look, port, n.IP)
			if _, err := fmt.Sscan(seen, &packets); err == nil && runErr == nil {
				readings = append(readings, tableReading{at: at, arrivals: packets - earlier, open: strings.Count(seen, "ESTABLISHED")})
				earlier = packets
			}
			select {
			case <-done:
				return
			case <-ticks:
			}
		}
	})
	return sync.OnceValue(func() []tableReading {
		close(done)
		reader.Wait()
		return readings
	})
}

// runToDraw sorts a run into whole seconds from the power-off.
func runToDraw(title string, poweroff time.Time, took time.Duration, result load.Result, readings []tableReading) picture.Run {
	second := func(t time.Time) int { return int(math.Floor(t.Sub(poweroff).Seconds())) + leadIn }
	seconds := second(result.Requests[len(result.Requests)-1].Start) // the last is only a part of one
	series := func() []float64 { return make([]float64, seconds) }
	run := picture.Run{
		Title: title, Sent: result.Sent, Failed: result.Failed, Off: took.Seconds(), From: -leadIn,
		Succeeded: series(), Lost: series(), Arrivals: series(), Open: series(),
	}
	for _, request := range result.Requests {
		switch i := second(request.Start); {
		case i < 0 || i >= seconds:
		case request.OK():
			run.Succeeded[i]++
		default:
			run.Lost[i]++
		}
	}
	for _, reading := range readings {
		if i := second(reading.at); i >= 0 && i < seconds {
			run.Arrivals[i] += float64(reading.arrivals)
			run.Open[i] = max(run.Open[i], float64(reading.open))
		}
	}
	return run
}
