package awsfake

import (
	"encoding/xml"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
)

// markup is XML that is already escaped.
type markup string

func element(name string, children ...markup) markup {
	return markup("<"+name+">") + join(children...) + markup("</"+name+">")
}

func join(parts ...markup) markup {
	var b strings.Builder
	for _, p := range parts {
		b.WriteString(string(p))
	}
	return markup(b.String())
}

func escape(value string) markup {
	var b strings.Builder
	_ = xml.EscapeText(&b, []byte(value))
	return markup(b.String())
}

// text leaves out an empty value, as AWS does.
func text(name, value string) markup {
	if value == "" {
		return ""
	}
	return element(name, escape(value))
}

func number(name string, n int) markup { return text(name, strconv.Itoa(n)) }

func boolean(name string, b bool) markup { return text(name, strconv.FormatBool(b)) }

func seconds(name string, d time.Duration) markup { return number(name, wholeSeconds(d)) }

func wholeSeconds(d time.Duration) int { return int((d + time.Second - 1) / time.Second) }

func list[T any](name string, items []T, render func(T) markup) markup {
	members := make([]markup, len(items))
	for i, item := range items {
		members[i] = element("member", render(item))
	}
	return element(name, members...)
}

func pairs(name string, m map[string]string) markup {
	return list(name, slices.Sorted(maps.Keys(m)), func(key string) markup {
		return text("Key", key) + element("Value", escape(m[key]))
	})
}
