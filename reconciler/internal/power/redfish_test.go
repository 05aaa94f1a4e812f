package power_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/quorate/quorate/reconciler/internal/power"
	"github.com/quorate/quorate/reconciler/internal/power/powertest"
	"github.com/quorate/quorate/reconciler/internal/world"
)

const (
	getRoot    = "GET " + powertest.RootPath
	getSystems = "GET " + powertest.SystemsPath
	getSystem  = "GET " + powertest.SystemPath
	postLogin  = "POST " + powertest.SessionsPath
	postReset  = "POST " + powertest.ResetPath
	monitor    = "/redfish/v1/TaskService/TaskMonitors/7"
)

// on has the handlers take one kind of request in turn, and the last take the rest. A nil one is the service.
func on(request string, handlers ...http.HandlerFunc) powertest.Quirk {
	var seen atomic.Int64
	return func(service http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method+" "+r.URL.Path == request {
				if handler := handlers[min(int(seen.Add(1)), len(handlers))-1]; handler != nil {
					handler(w, r)
					return
				}
			}
			service.ServeHTTP(w, r)
		})
	}
}

// says answers with a status, a body and at most one Location, and asks for no pause.
func says(status int, body string, location ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header()["Location"] = location
		w.Header().Set("Retry-After", "0")
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

func complaint(id string) string {
	return fmt.Sprintf(`{"error": {"message": "See ExtendedInfo.", "@Message.ExtendedInfo": [{"MessageId": %q}]}}`, id)
}

func system(state, reset string) http.HandlerFunc {
	return says(200, fmt.Sprintf(`{"@odata.type": "#ComputerSystem.v1_8_0.ComputerSystem", "PowerState": %s, "Actions": {"#ComputerSystem.Reset": {%s}}}`, state, reset))
}

// redfish also checks that the test leaves no session open.
func redfish(t *testing.T, m *machine, quirks ...powertest.Quirk) *powertest.BMC {
	t.Helper()
	b := powertest.Redfish(t, m, quirks...)
	t.Cleanup(func() {
		if n := b.Sessions(); n != 0 {
			t.Errorf("%d sessions are left open", n)
		}
	})
	return b
}

func TestOnlyOffIsOff(t *testing.T) {
	for _, state := range []string{`"PoweringOff"`, `"PoweringOn"`, `"Paused"`, `"Hibernating"`, "null"} {
		wantState(t, redfish(t, &machine{}, on(getSystem, system(state, ""))).Schema(), world.PowerChanging)
	}
	chassis := says(200, `{"@odata.type": "#Chassis.v1_0_0.Chassis", "PowerState": "Off"}`)
	wantError(t, readError(t, redfish(t, &machine{}, on(getSystem, chassis)).Schema()), "not that of a system")
}

func TestDiscoveryNeverGuesses(t *testing.T) {
	for _, path := range []string{"", "/redfish/v1"} {
		bmc := redfish(t, &machine{}).Schema()
		bmc.URL = strings.TrimSuffix(bmc.URL, powertest.SystemPath) + path
		cycle(t, bmc)
	}
	one := `{"@odata.id": "` + powertest.SystemPath + `"}`
	for body, words := range map[string]string{
		`{"Members": [` + one + `, {"@odata.id": "/two"}]}`:             "several systems: /redfish/v1/Systems/1, /two",
		`{"Members": [` + one + `], "Members@odata.nextLink": "/more"}`: "several systems",
		`{"Members": []}`: "no system",
	} {
		b := redfish(t, &machine{}, on(getSystems, says(200, body)))
		bmc := b.Schema()
		bmc.URL = strings.TrimSuffix(bmc.URL, powertest.SystemPath)
		wantError(t, new(power.Client).Switch(t.Context(), bmc, world.PowerOff), words)
		wantActions(t, b)
	}
}

func TestQuirksThatStillSwitch(t *testing.T) {
	// rewriting lets the service act, and then changes its answer.
	rewriting := func(request string, change func(*httptest.ResponseRecorder) http.HandlerFunc) powertest.Quirk {
		return func(service http.Handler) http.Handler {
			return on(request, func(w http.ResponseWriter, r *http.Request) {
				original := httptest.NewRecorder()
				service.ServeHTTP(original, r)
				w.Header()["X-Auth-Token"] = original.Header()["X-Auth-Token"]
				change(original)(w, r)
			})(service)
		}
	}
	resetSays := func(status int, body string, location ...string) powertest.Quirk {
		return rewriting(postReset, func(*httptest.ResponseRecorder) http.HandlerFunc { return says(status, body, location...) })
	}
	noBasic := func(service http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			r.Header.Del("Authorization")
			service.ServeHTTP(w, r)
		})
	}
	for name, quirk := range map[string]powertest.Quirk{
		"only sessions":         noBasic,
		"no sessions":           on(postLogin, says(405, "")),
		"sessions used up":      on(postLogin, says(503, complaint("Base.1.8.SessionLimitExceeded"))),
		"session with no token": on(postLogin, says(200, "{}")),
		"root needs a login":    on(getRoot, says(401, "<html>")),
		"session only in body": rewriting(postLogin, func(r *httptest.ResponseRecorder) http.HandlerFunc {
			return says(201, r.Body.String())
		}),
		"session behind NAT": rewriting(postLogin, func(r *httptest.ResponseRecorder) http.HandlerFunc {
			return says(201, "", "https://localhost"+r.Header().Get("Location"))
		}),
		"redirect at home":       on(getSystem, says(308, "", powertest.SystemPath+"?moved"), nil),
		"iDRAC is there already": resetSays(409, complaint("IDRAC.2.8.PSU501")),
		"iLO is there already":   resetSays(400, complaint("iLO.2.16.InvalidOperationForSystemState")),
		"iLO succeeds":           resetSays(200, complaint("Base.1.4.Success")),
		"iLO is not ready":       on(postReset, says(400, complaint("iLO.2.16.InvalidOperationForSystemState")), nil),
		"iDRAC10 refuses On":     on(postReset, nil, says(409, complaint("Base.1.18.ActionParameterValueConflict")), says(409, ""), nil),
		"task with no monitor":   resetSays(202, ""),
		"task that is forgotten": resetSays(202, "", monitor),
	} {
		t.Run(name, func(t *testing.T) {
			b := redfish(t, &machine{}, quirk)
			cycle(t, b.Schema())
			wantActions(t, b, "off", "on")
		})
	}
}

func TestAllowedValuesAreAdvice(t *testing.T) {
	for _, c := range []struct {
		action string
		to     world.Power
		want   string
	}{
		{``, world.PowerOff, "ForceOff"},
		{`"@Redfish.ActionInfo": "/info"`, world.PowerOn, "On"},
		{`"ResetType@Redfish.AllowableValues": ["OnForceOff", "GracefulShutdown", "PushPowerButton"]`, world.PowerOff, "ForceOff"},
		{`"ResetType@Redfish.AllowableValues": ["ForceOn", "On"]`, world.PowerOn, "On"},
		{`"ResetType@Redfish.AllowableValues": ["ForceOn"]`, world.PowerOn, "ForceOn"},
	} {
		sent := make(chan string, 1)
		b := redfish(t, &machine{}, on(getSystem, system(`"Paused"`, c.action)), on(postReset, func(_ http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			sent <- string(body)
		}))
		must(t, new(power.Client).Switch(t.Context(), b.Schema(), c.to))
		if got := <-sent; got != `{"ResetType":"`+c.want+`"}` {
			t.Errorf("with {%s}, sent %s, want %s", c.action, got, c.want)
		}
	}
}

func TestTaskIsFollowedToItsEnd(t *testing.T) {
	for name, c := range map[string]struct {
		end   http.HandlerFunc
		words string
	}{
		"completed": {says(200, `{"TaskState": "Completed", "TaskStatus": "OK"}`), ""},
		"empty":     {says(204, ""), ""},
		"exception": {says(200, `{"TaskState": "Exception", "Messages": [{"Message": "The supply is faulty."}]}`), "the BMC's task failed: The supply is faulty"},
		"refused":   {says(500, complaint("Base.1.8.InternalError")), "InternalError"},
	} {
		t.Run(name, func(t *testing.T) {
			var ended atomic.Bool
			b := redfish(t, &machine{}, on(postReset, says(202, "", monitor)),
				on("GET "+monitor, says(202, ""), says(200, `{"TaskState": "Running"}`), func(w http.ResponseWriter, r *http.Request) {
					ended.Store(true)
					c.end(w, r)
				}))
			if err := new(power.Client).Switch(t.Context(), b.Schema(), world.PowerOff); c.words != "" {
				wantError(t, err, c.words)
			} else if err != nil || !ended.Load() {
				t.Errorf("got %v, having seen the end: %v", err, ended.Load())
			}
		})
	}
}

func TestRetryAfterIsHonoured(t *testing.T) {
	asked := make(chan time.Time, 2)
	note := func(w http.ResponseWriter, _ *http.Request) {
		asked <- time.Now()
		w.Header().Set("Location", monitor)
		w.Header().Set("Date", "Thu, 01 Jan 2015 00:00:00 GMT")
		w.Header().Set("Retry-After", "Thu, 01 Jan 2015 00:00:02 GMT")
		w.WriteHeader(http.StatusAccepted)
		if len(asked) == cap(asked) {
			_, _ = io.WriteString(w, `{"TaskState": "Completed"}`)
		}
	}
	must(t, new(power.Client).Switch(t.Context(), redfish(t, &machine{}, on(postReset, note), on("GET "+monitor, note)).Schema(), world.PowerOff))
	if first, second := <-asked, <-asked; second.Sub(first) < 2*time.Second {
		t.Errorf("asked again after %v, want 2s", second.Sub(first))
	}
}

func TestInterruptedSwitchLogsOut(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	b := powertest.Redfish(t, &machine{}, on(postReset, says(409, complaint("Busy")), func(w http.ResponseWriter, r *http.Request) {
		cancel()
		says(409, "")(w, r)
	}))
	if err := new(power.Client).Switch(ctx, b.Schema(), world.PowerOff); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v, want the cancellation", err)
	}
	if n := b.Sessions(); n != 0 {
		t.Errorf("%d sessions are left open", n)
	}
}

func TestRefusalsAreExplained(t *testing.T) {
	for words, quirk := range map[string]powertest.Quirk{
		"Give the user a role": on(postReset, says(403, complaint("Base.1.8.InsufficientPrivilege"))),
		"NotInList":            on(postReset, says(400, complaint("Base.1.8.ActionParameterValueNotInList"))),
		"302 Found":            on(postReset, says(302, "", powertest.SystemPath)),
		"Check the path":       on(getSystem, says(404, "")),
		"307 Temporary":        on(getSystem, says(307, "", powertest.SystemPath)),
		"not Redfish":          on(getSystem, says(200, "<html>")),
		"larger than 1 MiB":    on(getSystem, says(200, strings.Repeat(" ", 2<<20))),
		"a[2J b":               on(postReset, says(500, `{"error": {"message": "a\u001b[2J\r\n\u202eb`+strings.Repeat("c", 5000)+`"}}`)),
	} {
		b := redfish(t, &machine{}, quirk)
		wantError(t, new(power.Client).Switch(t.Context(), b.Schema(), world.PowerOff), b.Schema().URL, words)
		wantActions(t, b)
	}
}

func TestEchoedCredentialsAreHidden(t *testing.T) {
	var b *powertest.BMC
	echo := on(getSystem, func(w http.ResponseWriter, r *http.Request) {
		says(500, complaint("got "+b.Password()+" and "+r.Header.Get("Authorization")+r.Header.Get("X-Auth-Token")+" today"))(w, r)
	})
	b = redfish(t, &machine{}, echo)
	wantError(t, readError(t, b.Schema()), "got *** and *** today")
	b = redfish(t, &machine{}, echo, on(postLogin, says(404, "")))
	wantError(t, readError(t, b.Schema()), "got *** and Basic *** today")
}

func TestNoOtherAddressIsContacted(t *testing.T) {
	// Every test server has the same certificate, so only the address tells this one from the BMC.
	other := httptest.NewTLSServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		t.Errorf("the other server got %s %s", r.Method, r.URL)
	}))
	defer other.Close()
	for _, quirk := range []powertest.Quirk{
		on(getRoot, says(200, `{"Links": {"Sessions": {"@odata.id": "`+other.URL+`"}}}`)),
		on(postLogin, says(307, "", other.URL)),
		on(getSystem, says(302, "", other.URL)),
		on(getSystem, system(`"On"`, `"target": "`+strings.TrimPrefix(other.URL, "https:")+`"`)),
		on(getSystem, func(w http.ResponseWriter, r *http.Request) { says(302, "", "http://"+r.Host+"/")(w, r) }),
	} {
		wantError(t, new(power.Client).Switch(t.Context(), redfish(t, &machine{}, quirk).Schema(), world.PowerOff), "another address")
	}
	must(t, new(power.Client).Switch(t.Context(), redfish(t, &machine{}, on(postReset, says(202, "", other.URL))).Schema(), world.PowerOff))
}

func TestCertificateIsCheckedUnlessInsecure(t *testing.T) {
	bmc := redfish(t, &machine{}).Schema()
	bmc.CAFile = ""
	wantError(t, readError(t, bmc), "not trusted", "caFile", "insecure")
	bmc.CAFile = file(t, "ca.crt", "nothing")
	wantError(t, readError(t, bmc), "holds no certificate")
	bmc.CAFile, bmc.Insecure = "", true
	wantState(t, bmc, world.PowerOn)
}

func TestPlainHTTPHasToBeAskedFor(t *testing.T) {
	server := httptest.NewServer(system(`"Off"`, ""))
	defer server.Close()
	bmc := redfish(t, &machine{}).Schema()
	bmc.URL = "https://" + server.Listener.Addr().String() + powertest.SystemPath
	wantError(t, readError(t, bmc), "without TLS")
	bmc.URL = server.URL + powertest.SystemPath
	wantState(t, bmc, world.PowerOff)
}

func TestHungHandshakeIsClosed(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer func() { _ = listener.Close() }()
	bmc := redfish(t, &machine{}).Schema()
	bmc.URL = "https://" + listener.Addr().String()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	failed := make(chan error, 1)
	go func() { failed <- new(power.Client).Switch(ctx, bmc, world.PowerOff) }()
	conn, err := listener.Accept()
	must(t, err)
	defer func() { _ = conn.Close() }()
	cancel()
	wantError(t, <-failed, "interrupted")
	must(t, conn.SetReadDeadline(time.Now().Add(time.Minute)))
	_, err = io.Copy(io.Discard, conn)
	must(t, err)
}
