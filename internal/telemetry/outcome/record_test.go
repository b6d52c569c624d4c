package outcome

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestLatestKeepsOneRecordOfEachKind(t *testing.T) {
	first, other := ended("a"), ended("b")
	second, failed := first, first
	second.Ended, failed.Outcome = first.Ended.Add(time.Minute), "failed"
	if got, want := Latest([]Record{other, first, second, failed, second}), []Record{second, failed, other}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func checkParse(t *testing.T, encoded string) {
	r, ok := parse(encoded)
	if labels := r.Node + string(r.Trigger) + string(r.Outcome); ok && (len(labels) > 253+64 || strings.Trim(labels, "abcdefghijklmnopqrstuvwxyz0123456789.-") != "") {
		t.Errorf("%q gave the labels %q", encoded, labels)
	}
}

func TestOnlyPlainLabelsComeOutOfARecord(t *testing.T) {
	record := ended("ip-10-0-0-1.ec2.internal")
	encoded := record.lease().Annotations[recordKey]
	if got, ok := parse(encoded); !ok || got != record {
		t.Errorf("got %v, want %v", got, record)
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		damaged := []byte(encoded)
		damaged[random.IntN(len(damaged))] = byte(random.UintN(256))
		checkParse(t, string(damaged))
	}
}

func FuzzParse(f *testing.F) {
	f.Add(ended("n1").lease().Annotations[recordKey])
	f.Fuzz(checkParse)
}
