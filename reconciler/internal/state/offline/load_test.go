package offline

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"
)

const minimal = `{"formatVersion": 1, "observedAt": "2026-01-02T03:04:05Z", "stateDir": "/state", "memory": {"generation": 1}, "clients": [], "hosts": {}, "scope": {"cluster": "prod", "dir": "/prod"}}`

// serve returns a URL with credentials in each place that can hold them.
func serve(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return strings.Replace(server.URL, "://", "://SECRET-user:SECRET-password@", 1) + "/observed?token=SECRET#SECRET"
}

func answer(status int, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Location", "/login?from=SECRET")
		w.WriteHeader(status)
		_, _ = fmt.Fprint(w, body)
	}
}

func refused(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "SECRET") {
		t.Errorf("want an error with %q and no secret, got: %v", want, err)
	}
}

func TestAURLsCredentialsAreSent(t *testing.T) {
	url := serve(t, func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password == "SECRET-password" && r.FormValue("token") == "SECRET" {
			_, _ = fmt.Fprint(w, "\ufeff"+minimal+"\r\n")
		}
	})
	if _, err := Load(t.Context(), url, "prod"); err != nil {
		t.Fatal(err)
	}
}

func TestWhatIsNoObservationIsNamed(t *testing.T) {
	edited := func(from, to string) http.HandlerFunc { return answer(200, strings.Replace(minimal, from, to, 1)) }
	for want, handler := range map[string]http.HandlerFunc{
		"it is empty":                      answer(200, "\n"),
		"it is HTML":                       answer(200, "<!doctype html>SECRET"),
		"it is not UTF-8":                  answer(200, "{\x00}\x00"),
		"it is not a JSON object":          answer(200, "null"),
		"some other JSON":                  answer(200, "{}"),
		"a status document":                answer(200, `{"formatVersion": 1, "health": "Healthy", "observedAt": "2026-01-02T03:04:05Z"}`),
		"cut short after 40 bytes":         answer(200, minimal[:40]),
		"more text follows":                answer(200, minimal+minimal),
		"line 2 is not JSON":               answer(200, "{\n,}"),
		"it has no scope":                  edited("scope", "other"),
		"format version 2":                 answer(200, `{"formatVersion": 2}`),
		`an observation of cluster "test"`: edited("prod", "test"),
		"no valid formatVersion":           edited(": 1", `: "1"`),
		"clients cannot be a JSON number":  edited("[]", "1"),
		"hosts has no value":               edited("{}", "null"),
		`the state "Empty"`:                edited("{}", `{"local:/a": {"disk": {"state": "Empty"}}}`),
		"not an absolute path":             edited("/state", "state"),
		"401 Unauthorized":                 answer(401, "SECRET"),
		"503 Service Unavailable":          answer(503, minimal),
		"redirects are not followed":       answer(302, ""),
		"EOF":                              func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		"larger than the limit": func(w http.ResponseWriter, _ *http.Request) {
			chunk := make([]byte, 1<<20)
			for err := error(nil); err == nil; {
				_, err = w.Write(chunk)
			}
		},
	} {
		_, err := Load(t.Context(), serve(t, handler), "prod")
		refused(t, err, want)
	}
}

func TestAMistypedURLIsNotShown(t *testing.T) {
	for _, source := range []string{"http://u:SECRET/x@127.0.0.1", "http://SECRET:1/x@127.0.0.1", "http://u:SECRET%@127.0.0.1", "ftp://u:SECRET@127.0.0.1", "u:SECRET@127.0.0.1/observed"} {
		_, err := Load(t.Context(), source, "prod")
		refused(t, err, "URL")
	}
}

func TestAServerThatHangsIsGivenUp(t *testing.T) {
	for _, begins := range []bool{false, true} {
		url := serve(t, func(w http.ResponseWriter, r *http.Request) {
			if begins {
				_ = http.NewResponseController(w).Flush()
			}
			<-r.Context().Done()
		})
		_, _, err := read(t.Context(), url, 100*time.Millisecond)
		refused(t, err, "did not finish its answer within 100ms")
	}
}
