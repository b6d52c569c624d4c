package load

import (
	"slices"
	"sync"
	"time"
)

// A Loss is a request or a stream that a client lost, at some moment between Start and End.
type Loss struct {
	Addr       string
	Start, End time.Time
	Cause      Cause
}

// losses is shared by all clients of the process, so that no test can forget to hand one in.
var losses struct {
	sync.Mutex
	all []Loss
}

// Report records the loss of a client that is not of this package. Those that are report their own.
func Report(loss Loss) {
	losses.Lock()
	defer losses.Unlock()
	losses.all = append(losses.all, loss)
}

// LossesSince returns what any client has lost of what it began after a moment.
func LossesSince(moment time.Time) []Loss {
	losses.Lock()
	defer losses.Unlock()
	return slices.DeleteFunc(slices.Clone(losses.all), func(l Loss) bool { return l.Start.Before(moment) })
}
