package awsfake

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"
)

// service is one API in the Query protocol: a form in, XML out.
type service struct {
	name      string
	iamPrefix string
	namespace string
	actions   map[string]func(*Cloud, *request) (markup, *apiError)
	// resource finds what a request is about.
	resource func(*Cloud, *request) (arn string, tags map[string]string)
}

// Action names overlap, so the version picks the service.
var services = map[string]*service{
	"2015-12-01": elbv2Service,
	"2012-06-01": classicService,
	"2011-01-01": autoScalingService,
	"2011-06-15": stsService,
}

type request struct {
	url.Values
	caller *credential
}

type apiError struct {
	status        int
	code, message string
}

func refuse(code, format string, args ...any) *apiError {
	return &apiError{http.StatusBadRequest, code, fmt.Sprintf(format, args...)}
}

func forbid(code, format string, args ...any) *apiError {
	return &apiError{http.StatusForbidden, code, fmt.Sprintf(format, args...)}
}

func (c *Cloud) serveQuery(w http.ResponseWriter, r *http.Request) {
	err := r.ParseForm()
	name, svc := r.Form.Get("Action"), services[r.Form.Get("Version")]
	if err != nil || svc == nil {
		writeError(w, "", "", refuse("InvalidAction", "Could not find operation %s for version %s", name, r.Form.Get("Version")))
		return
	}
	result, id, hang, failure := c.answer(svc, r)
	switch {
	case hang != nil:
		c.hang(w, r, hang)
	case failure != nil:
		writeError(w, svc.namespace, id, failure)
	default:
		writeXML(w, http.StatusOK, name+"Response", svc.namespace, id,
			element(name+"Result", result)+element("ResponseMetadata", text("RequestId", id)))
	}
}

// answer runs one call and records it. A fault that hangs the call comes back as hang.
func (c *Cloud) answer(svc *service, r *http.Request) (result markup, id string, hang *fault, failure *apiError) {
	sender, name, req := c.sender(r), r.Form.Get("Action"), &request{Values: r.Form}
	defer c.lock()()
	id = fmt.Sprintf("00000000-0000-4000-8000-%012x", c.next())
	call := Call{Time: time.Now(), Service: svc.name, Action: svc.iamPrefix + ":" + name, Params: r.Form}
	if sender != nil {
		call.Instance = sender.ID
	}
	defer func() {
		if failure != nil {
			call.Error = failure.code
			call.Throttled, call.Denied = failure.code == "Throttling", failure.code == "AccessDenied"
		}
		call.Hung = hang != nil
		c.calls = append(c.calls, call)
	}()

	if name != "AssumeRoleWithWebIdentity" {
		if req.caller, failure = c.authenticate(r, svc); failure != nil {
			return
		}
		call.Credential, call.Role = req.caller.source, req.caller.role
		if req.caller.instance != "" {
			call.Instance = req.caller.instance
		}
	}
	run := svc.actions[name]
	if run == nil {
		failure = refuse("InvalidAction", "Could not find operation %s for version %s", name, r.Form.Get("Version"))
		return
	}
	var tags map[string]string
	call.Resource, tags = svc.resource(c, req)
	if failure = c.throttle(svc, name); failure != nil {
		return
	}
	if f := c.takeFault(call.Action, call.Resource); f != nil {
		if f.Hang {
			hang = f
		} else {
			failure = f.asError(req.caller, call)
		}
		return
	}
	if failure = c.authorize(req.caller, call, tags); failure == nil {
		result, failure = run(c, req)
	}
	return
}

func writeError(w http.ResponseWriter, namespace, id string, e *apiError) {
	side := "Sender"
	if e.status >= http.StatusInternalServerError {
		side = "Receiver"
	}
	writeXML(w, e.status, "ErrorResponse", namespace, id,
		element("Error", text("Type", side), text("Code", e.code), text("Message", e.message))+text("RequestId", id))
}

func writeXML(w http.ResponseWriter, status int, root, namespace, id string, body markup) {
	w.Header().Set("Content-Type", "text/xml")
	w.Header().Set("X-Amzn-Requestid", id)
	w.WriteHeader(status)
	_, _ = io.WriteString(w, "<"+root+` xmlns="`+namespace+`">`+string(body)+"</"+root+">")
}

// members reads a list such as Names.member.1, or with a field, Instances.member.1.InstanceId.
func (r *request) members(name string, field ...string) []string {
	var values []string
	for n := 1; ; n++ {
		key := strings.Join(append([]string{fmt.Sprintf("%s.member.%d", name, n)}, field...), ".")
		if !r.Has(key) {
			return values
		}
		values = append(values, r.Get(key))
	}
}
