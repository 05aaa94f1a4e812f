package powertest

import (
	"crypto/rand"
	"encoding/json"
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/quorate/quorate/schema"
)

// The paths of the Redfish service.
const (
	RootPath     = "/redfish/v1/"
	SessionsPath = RootPath + "SessionService/Sessions"
	SystemsPath  = RootPath + "Systems"
	SystemPath   = SystemsPath + "/1"
	ResetPath    = SystemPath + "/Actions/ComputerSystem.Reset"
)

// A Quirk changes how a Redfish service answers, by standing in front of it.
type Quirk func(service http.Handler) http.Handler

type object = map[string]any

// Redfish starts a Redfish service with one system, over TLS. It answers a reset once m has carried that out.
func Redfish(tb testing.TB, m Machine, quirks ...Quirk) *BMC {
	tb.Helper()
	b, dir := newBMC(tb, m, schema.BMCRedfish)
	service := b.redfishService()
	for _, quirk := range quirks {
		service = quirk(service)
	}
	ending := make(chan struct{})
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !b.muted.Load() {
			service.ServeHTTP(w, r)
			return
		}
		_, _ = io.Copy(io.Discard, r.Body) // Only then does the server notice a client that leaves.
		select {
		case <-r.Context().Done():
		case <-ending:
		}
		panic(http.ErrAbortHandler)
	}))
	// Clients that are killed, or that distrust the certificate, are no news.
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	tb.Cleanup(func() {
		close(ending)
		server.Close()
	})
	b.address, b.settings.URL = "redfish://"+server.Listener.Addr().String()+SystemPath, server.URL+SystemPath
	b.settings.CAFile = write(tb, dir, "ca.crt", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	return b
}

// Sessions returns how many Redfish sessions are open.
func (b *BMC) Sessions() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.sessions)
}

func (b *BMC) redfishService() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET "+RootPath+"{$}", func(w http.ResponseWriter, _ *http.Request) {
		answer(w, http.StatusOK, object{"@odata.id": RootPath, "Systems": link(SystemsPath), "Links": object{"Sessions": link(SessionsPath)}})
	})
	mux.HandleFunc("POST "+SessionsPath, b.logIn)
	mux.Handle("DELETE "+SessionsPath+"/{token}", b.guard(b.logOut))
	mux.Handle("GET "+SystemsPath, b.guard(func(w http.ResponseWriter, _ *http.Request) {
		answer(w, http.StatusOK, object{"@odata.id": SystemsPath, "Members@odata.count": 1, "Members": []object{link(SystemPath)}})
	}))
	mux.Handle("GET "+SystemPath, b.guard(b.describe))
	mux.Handle("POST "+ResetPath, b.guard(b.reset))
	return mux
}

func (b *BMC) guard(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		b.mu.Lock()
		known := b.sessions[r.Header.Get("X-Auth-Token")]
		b.mu.Unlock()
		if name, password, _ := r.BasicAuth(); !known && (name != user || password != b.password) {
			refuse(w, http.StatusUnauthorized, "NoValidSession")
			return
		}
		next(w, r)
	}
}

func (b *BMC) logIn(w http.ResponseWriter, r *http.Request) {
	if fields := fieldsOf(r); fields["UserName"] != user || fields["Password"] != b.password {
		refuse(w, http.StatusUnauthorized, "ResourceAtUriUnauthorized")
		return
	}
	token := rand.Text()
	b.mu.Lock()
	b.sessions[token] = true
	b.mu.Unlock()
	w.Header().Set("X-Auth-Token", token)
	w.Header().Set("Location", SessionsPath+"/"+token)
	answer(w, http.StatusCreated, link(SessionsPath+"/"+token))
}

func (b *BMC) logOut(w http.ResponseWriter, r *http.Request) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.sessions, r.PathValue("token"))
	w.WriteHeader(http.StatusNoContent)
}

func (b *BMC) describe(w http.ResponseWriter, _ *http.Request) {
	state := "Off"
	if b.machine.Powered() {
		state = "On"
	}
	answer(w, http.StatusOK, object{
		"@odata.id":   SystemPath,
		"@odata.type": "#ComputerSystem.v1_20_0.ComputerSystem",
		"PowerState":  state,
		"Actions": object{"#ComputerSystem.Reset": object{
			"target":                            ResetPath,
			"ResetType@Redfish.AllowableValues": []string{"On", "ForceOn", "ForceOff"},
		}},
	})
}

func (b *BMC) reset(w http.ResponseWriter, r *http.Request) {
	switch kind := fieldsOf(r)["ResetType"]; kind {
	case "On", "ForceOn", "ForceOff":
		<-b.ask(kind != "ForceOff")
		w.WriteHeader(http.StatusNoContent)
	default:
		refuse(w, http.StatusBadRequest, "ActionParameterValueNotInList")
	}
}

// fieldsOf is as strict as a BMC about the type of the content and the case of the names.
func fieldsOf(r *http.Request) map[string]string {
	var fields map[string]string
	if r.Header.Get("Content-Type") != "application/json" || json.NewDecoder(r.Body).Decode(&fields) != nil {
		return nil
	}
	return fields
}

func link(path string) object { return object{"@odata.id": path} }

func refuse(w http.ResponseWriter, status int, message string) {
	id := "Base.1.18." + message
	answer(w, status, object{"error": object{"code": id, "@Message.ExtendedInfo": []object{{"MessageId": id}}}})
}

func answer(w http.ResponseWriter, status int, body object) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // The client may have left.
}
