package elb

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"strings"
	"testing"

	"github.com/nodeagent/nodeagent/internal/lbderegister"
)

func randomNodes(random *rand.Rand, n int) []Node {
	nodes := make([]Node, n)
	for i := range nodes {
		nodes[i] = Node{InstanceID: fmt.Sprintf("i-0%016x", random.Uint64()), Zone: "us-east-1" + string(rune('a'+random.IntN(3)))}
	}
	return nodes
}

// randomRecord compresses as badly as a record can: each node is in each group by a toss.
func randomRecord(random *rand.Rand, nodes []Node, groups int) *record {
	rec := &record{ScannedAt: 1, Complete: true}
	rec.setNodes(nodes)
	for range groups {
		const arn = "arn:aws:elasticloadbalancing:us-east-1:111122223333:%s/k8s-shop-%010x/%016x"
		g := &group{
			ID: fmt.Sprintf(arn, "targetgroup", random.Int64N(1<<40), random.Uint64()), Kind: network, ReadAt: 1 + random.Int64N(3600),
			Balancer: fmt.Sprintf(arn, "loadbalancer/net", random.Int64N(1<<40), random.Uint64()), Attributes: attributes{ReadAt: 1, Delay: 300},
		}
		for i := range nodes {
			if random.IntN(2) == 0 {
				g.Nodes.add(i)
			}
		}
		for range maxAddrs {
			g.Addrs.add(netip.AddrFrom4([4]byte{10, byte(random.Int()), byte(random.Int()), byte(random.Int())}))
		}
		rec.Groups = append(rec.Groups, g)
	}
	return rec
}

func TestTheLargestRecordFitsAConfigMap(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	data := randomRecord(random, randomNodes(random, 5000), 1000).encode()
	t.Logf("%d KiB", len(data)>>10)
	if rec, err := decode(data); err != nil || len(data) > maxStored || len(rec.Groups) != 1000 || !rec.Groups[0].TooManyAddrs {
		t.Errorf("%d KiB, %v", len(data)>>10, err)
	}
}

func TestMembershipSurvivesEncodingAndAChangeOfNodes(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 100 {
		nodes := randomNodes(random, 1+random.IntN(40))
		before := randomRecord(random, nodes, 1+random.IntN(5))
		after, err := decode(before.encode())
		if err != nil || !reflect.DeepEqual(after.Groups, before.Groups) {
			t.Fatalf("got %+v, %v", after, err)
		}
		nodes = append(nodes[random.IntN(len(nodes)):], randomNodes(random, random.IntN(10))...)
		random.Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
		after.setNodes(nodes)
		for i, node := range nodes {
			for j, g := range after.Groups {
				if g.Nodes.has(i) != before.Groups[j].Nodes.has(before.position(node.InstanceID)) {
					t.Fatalf("%s moved in or out of group %d", node.InstanceID, j)
				}
			}
		}
	}
}

func zipped(text []byte) []byte {
	var data bytes.Buffer
	zipper := gzip.NewWriter(&data)
	_, _ = zipper.Write(text)
	_ = zipper.Close()
	return data.Bytes()
}

func TestHostileRecordsAreRefused(t *testing.T) {
	for name, text := range map[string]string{
		"long":         `{"format":1}` + strings.Repeat(" ", maxDecoded),
		"many objects": `{"format":1,"nodes":[{}` + strings.Repeat(",{}", maxObjects) + `]}`,
		"many values":  `{"format":1,"unreachable":[""` + strings.Repeat(`,""`, maxValues) + `]}`,
		"a null group": `{"format":1,"groups":[null]}`,
		"newer":        `{"format":2,"groups":[{"id":"x"}]}`,
	} {
		if rec, err := decode(zipped([]byte(text))); err == nil || len(rec.Groups)+len(rec.Nodes) > 0 {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func FuzzRecord(f *testing.F) {
	f.Add([]byte(`{"format":1,"nodes":[{"id":"i-1"}],"groups":[{"id":"a/b/c","kind":"clb","nodes":"/w==","addrs":"AAE=","attributes":{"cuts":true}}]}`))
	f.Fuzz(func(t *testing.T, text []byte) {
		rec, _ := decode(zipped(text))
		rec.setNodes([]Node{{InstanceID: "i-1"}})
		for _, g := range rec.Groups {
			g.Addrs.hasAny([]netip.Addr{netip.IPv6Loopback()})
			g.report([]lbderegister.Member{})
		}
		if again, err := decode(rec.encode()); err != nil || len(again.Groups) != len(rec.Groups) {
			t.Errorf("does not survive encoding: %v", err)
		}
	})
}
