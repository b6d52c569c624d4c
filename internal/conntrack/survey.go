package conntrack

import (
	"cmp"
	"context"
	"errors"
	"net/netip"
	"slices"
	"strconv"
	"time"
)

const (
	// SurveyIdleAfter is the silence after which a survey calls a flow idle.
	SurveyIdleAfter = time.Minute

	mostDestinations = 1 << 14
	mostRows         = 100
)

// Overview is the result of a Survey.
type Overview struct {
	// Total counts all entries of the table.
	Total int
	Rows  []Row
	// Omitted counts the translated flows whose destinations found no room in Rows.
	Omitted int
}

// Row counts the flows to one destination.
type Row struct {
	// Addr is zero in a row for a port, which covers every address.
	Addr                netip.Addr
	Port                uint16
	Protocol            Protocol
	InUse, Idle, Closed int
}

// Open counts the flows that have not ended.
func (r Row) Open() int { return r.InUse + r.Idle }

func (r Row) flows() int { return r.Open() + r.Closed }

// String returns the protocol's name in lower case.
func (p Protocol) String() string {
	switch p {
	case AnyProtocol:
		return "any"
	case TCP:
		return "tcp"
	case UDP:
		return "udp"
	case SCTP:
		return "sctp"
	}
	return strconv.Itoa(int(p))
}

// Survey reads the table once and changes nothing. It gives a TCP and a UDP row for each port or,
// without ports, the hundred busiest translated destinations. One reading cannot tell keep-alive
// probes from payload, so they count as use.
func Survey(ctx context.Context, ports []uint16) (Overview, error) {
	ctx, cancel := context.WithTimeout(ctx, callLimit)
	defer cancel()
	rows := map[Entrance]*Row{}
	for _, port := range ports {
		if port == 0 {
			return Overview{}, errors.New("port 0 is not a port: give 1 to 65535")
		}
		for _, protocol := range []Protocol{TCP, UDP} {
			rows[Entrance{Port: port, Protocol: protocol}] = &Row{Port: port, Protocol: protocol}
		}
	}

	var o Overview
	rowFor := func(f *Flow) *Row {
		key := Entrance{Port: f.Orig.Dst.Port(), Protocol: f.Protocol}
		if len(ports) > 0 {
			if rows[key] == nil && f.PickedUp() && f.Untranslated() {
				key.Port = f.Orig.Src.Port()
			}
			return rows[key]
		}
		if !f.redirected() {
			return nil
		}
		if key.Addr = f.Orig.Dst.Addr(); rows[key] == nil {
			if len(rows) == mostDestinations {
				o.Omitted++
				return nil
			}
			rows[key] = &Row{Addr: key.Addr, Port: key.Port, Protocol: key.Protocol}
		}
		return rows[key]
	}
	j := newJudge(SurveyIdleAfter)
	j.timeouts = readTimeouts()
	total, err := scan(ctx, func(f *Flow, now time.Time) error {
		if row := rowFor(f); row != nil {
			row.count(j.verdict(f, now, false).activity)
		}
		return nil
	})
	if err != nil {
		return Overview{}, err
	}

	o.Total = total
	for _, row := range rows {
		o.Rows = append(o.Rows, *row)
	}
	slices.SortFunc(o.Rows, func(a, b Row) int {
		return cmp.Or(cmp.Compare(a.Port, b.Port), cmp.Compare(a.Protocol, b.Protocol), a.Addr.Compare(b.Addr))
	})
	if len(ports) == 0 {
		o.keepBusiest()
	}
	return o, nil
}

func (r *Row) count(a Activity) {
	switch a {
	case over:
		r.Closed++
	case Idle, stalled:
		r.Idle++
	default:
		r.InUse++
	}
}

func (o *Overview) keepBusiest() {
	slices.SortStableFunc(o.Rows, func(a, b Row) int { return cmp.Compare(b.flows(), a.flows()) })
	kept := min(len(o.Rows), mostRows)
	for _, row := range o.Rows[kept:] {
		o.Omitted += row.flows()
	}
	o.Rows = o.Rows[:kept]
}
