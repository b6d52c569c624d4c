package kube

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"reflect"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestANodesPodsComeFromTheCacheInOnePiece(t *testing.T) {
	a := serve(t, func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, list(9, "", pod("a", 1), pod("b", 2))) })
	if pods, err := a.Pods.List(t.Context(), PodsOn("n1")); err != nil || len(pods) != 2 {
		t.Errorf("got %v, %v", pods, err)
	}
	a.want(t, "GET /api/v1/pods?fieldSelector=spec.nodeName%3Dn1&resourceVersion=0")
}

func decodeWhole(text string) (got corev1.PodList, err error) {
	got.ListMeta, err = decodeList(strings.NewReader(text), visitorOf(func(pod *corev1.Pod) bool {
		got.Items = append(got.Items, *pod)
		return true
	}))
	return got, err
}

func TestAListIsReadInAnyOrderAndNeverInPart(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 100 {
		items := "null"
		if count := random.IntN(4); count > 0 {
			items = "[" + strings.Repeat(pod(`"items"]}`, count)+",", count-1) + pod("last", 1) + "]"
		}
		fields := []string{`"items":` + items, `"metadata":{"resourceVersion":"7","continue":"next"}`, `"other":{"items":[1]}`}
		random.Shuffle(len(fields), func(i, j int) { fields[i], fields[j] = fields[j], fields[i] })
		text := "{" + strings.Join(fields, ", ") + "}"
		var want corev1.PodList
		if err := json.Unmarshal([]byte(text), &want); err != nil {
			t.Fatal(err)
		}
		if got, err := decodeWhole(text); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("%s gave %+v, %v", text, got, err)
		}
		for cut := range len(text) {
			if _, err := decodeWhole(text[:cut]); err == nil {
				t.Fatalf("%q was taken for a whole list", text[:cut])
			}
		}
	}
}

func FuzzDecodeList(f *testing.F) {
	f.Add(list(9, "next", pod("a", 1)))
	f.Add(`{"items": {}}`)
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := decodeWhole(text); err == nil && json.NewDecoder(strings.NewReader(text)).Decode(new(json.RawMessage)) != nil {
			t.Errorf("accepted %q", text)
		}
	})
}
