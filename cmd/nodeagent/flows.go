package main

import (
	"fmt"
	"io"
	"net/netip"
	"strconv"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/nodeagent/nodeagent/internal/cli"
	"github.com/nodeagent/nodeagent/internal/conntrack"
)

func newFlowsCommand() *cobra.Command {
	var portFlags []string
	var asJSON bool
	command := &cobra.Command{
		Use:   "flows [--port N]... [--json]",
		Short: "Count the connections in this network namespace's table",
		Long: `Read the kernel's connection table once. This needs CAP_NET_ADMIN but no cluster, and changes nothing.

With --port, count the TCP and UDP flows to that port at any address. Without it, list the
busiest destinations that are translated, such as NodePorts and Service addresses.

An open flow is idle after a minute of silence, or if it has never carried payload.
Closed flows stay in the table for up to two minutes.`,
		Example: "  nodeagent flows --port 30080 --port 30443",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			ports, err := parseFlowPorts(portFlags)
			if err != nil {
				return err
			}
			overview, err := conntrack.Survey(command.Context(), ports)
			if err != nil {
				return err
			}
			if asJSON {
				return writeFlowsJSON(command.OutOrStdout(), overview)
			}
			return writeFlowsTable(command.OutOrStdout(), overview)
		},
	}
	command.Flags().StringArrayVar(&portFlags, "port", nil, "count the flows to port `N`; may be repeated")
	command.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return command
}

func parseFlowPorts(texts []string) ([]uint16, error) {
	var ports []uint16
	for _, text := range texts {
		port, err := strconv.ParseUint(text, 10, 16)
		if err != nil || port == 0 {
			return nil, fmt.Errorf("--port %.40q is not a port: give a number from 1 to 65535", text)
		}
		ports = append(ports, uint16(port))
	}
	return ports, nil
}

func writeFlowsTable(out io.Writer, o conntrack.Overview) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	if len(o.Rows) == 0 {
		fmt.Fprintln(table, "No translated flows. Use --port to count the flows to a port.")
	} else {
		fmt.Fprintln(table, "DESTINATION\tPROTOCOL\tOPEN\tIN USE\tIDLE\tCLOSED")
	}
	for _, r := range o.Rows {
		destination := fmt.Sprintf("*:%d", r.Port)
		if r.Addr.IsValid() {
			destination = netip.AddrPortFrom(r.Addr, r.Port).String()
		}
		fmt.Fprintf(table, "%s\t%s\t%d\t%d\t%d\t%d\n", destination, r.Protocol, r.Open(), r.InUse, r.Idle, r.Closed)
	}
	if o.Omitted > 0 {
		fmt.Fprintf(table, "Flows to other translated destinations: %d\n", o.Omitted)
	}
	fmt.Fprintf(table, "Entries in the table: %d\n", o.Total)
	return table.Flush()
}

type flowsReport struct {
	Total   int        `json:"total"`
	Rows    []flowsRow `json:"rows"`
	Omitted int        `json:"omitted"`
}

type flowsRow struct {
	Address  netip.Addr `json:"address,omitzero"`
	Port     uint16     `json:"port"`
	Protocol string     `json:"protocol"`
	Open     int        `json:"open"`
	InUse    int        `json:"inUse"`
	Idle     int        `json:"idle"`
	Closed   int        `json:"closed"`
}

func writeFlowsJSON(out io.Writer, o conntrack.Overview) error {
	report := flowsReport{Total: o.Total, Rows: []flowsRow{}, Omitted: o.Omitted}
	for _, r := range o.Rows {
		report.Rows = append(report.Rows, flowsRow{r.Addr, r.Port, r.Protocol.String(), r.Open(), r.InUse, r.Idle, r.Closed})
	}
	return cli.JSON(out, report, true)
}
