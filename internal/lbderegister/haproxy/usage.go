package haproxy

import (
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// never is the idle time of a server that has had no client since the process started.
const never time.Duration = -1

// idleTimes returns how long each server of a backend has at least been without a client.
func (i instance) idleTimes(ctx context.Context, backend string, backendID uint64) (map[string]time.Duration, error) {
	// By its name, HAProxy would find a frontend that is called the same.
	command := fmt.Sprintf("show stat %d 4 -1", backendID)
	reply, err := i.ask(ctx, command)
	if err != nil {
		return nil, err
	}
	idle, err := parseIdleTimes(reply, backend)
	if err != nil {
		return nil, i.failed(command, err)
	}
	uptime := never
	for name := range idle {
		if idle[name] != never {
			continue
		}
		// A reload clears the counters. Clients may have come until then.
		if uptime == never {
			if uptime, err = i.uptime(ctx); err != nil {
				return nil, err
			}
		}
		idle[name] = uptime
	}
	return idle, nil
}

func parseIdleTimes(reply, backend string) (map[string]time.Duration, error) {
	table, ok := strings.CutPrefix(reply, "# ")
	reader := csv.NewReader(strings.NewReader(table))
	reader.FieldsPerRecord, reader.LazyQuotes = -1, true
	columns, err := reader.Read()
	if !ok || err != nil {
		return nil, fmt.Errorf("the reply %.100q is no table of statistics", reply)
	}
	rows, err := reader.ReadAll()
	if err != nil {
		return nil, err
	}
	idle := map[string]time.Duration{}
	for _, values := range rows {
		r := row{columns: columns, values: values}
		name, since := r.text("svname"), never
		if r.number("scur", 32) > 0 {
			since = 0
		} else if r.text("lastsess") != "-1" {
			since = atLeast(r.number("lastsess", 32))
		}
		if r.text("pxname") == backend {
			idle[name] = since
		}
		if r.bad != "" {
			return nil, fmt.Errorf("no usable %s for the server %.60q", r.bad, name)
		}
	}
	return idle, nil
}

func (i instance) uptime(ctx context.Context) (time.Duration, error) {
	reply, err := i.ask(ctx, "show info")
	if err != nil {
		return 0, err
	}
	_, rest, _ := strings.Cut(reply, "\nUptime_sec: ")
	text, _, _ := strings.Cut(rest, "\n")
	seconds, err := strconv.ParseUint(text, 10, 32)
	if err != nil {
		return 0, i.failed("show info", errors.New("no usable Uptime_sec"))
	}
	return atLeast(seconds), nil
}

// atLeast allows for HAProxy subtracting whole seconds, which can give almost one too many.
func atLeast(seconds uint64) time.Duration { return time.Duration(max(seconds, 1)-1) * time.Second }
