package web

import (
	"bytes"
	"crypto/sha256"
	_ "embed" // The page is part of the binary.
	"encoding/base64"
	"fmt"
	"html/template"
	"net/http"
	"strings"
	"time"

	"github.com/quorate/quorate/reconciler/internal/world"
)

// The style and script are inline, so that the page names no URL that a proxy's prefix could break.
var (
	//go:embed page.html
	pageHTML string
	//go:embed page.css
	pageCSS string
	//go:embed page.js
	pageJS string
)

var contentPolicy = fmt.Sprintf("default-src 'none'; style-src %s; script-src %s; connect-src 'self'; img-src data:; "+
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'", digest(pageCSS), digest(pageJS))

func digest(source string) string {
	sum := sha256.Sum256([]byte(source))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}

// maxText bounds a message, such as the errors of a file with a mistake in each of 5,000 nodes.
const maxText = 4000

var pageTemplate = template.Must(template.New("page").Funcs(template.FuncMap{
	"style":  func() template.CSS { return template.CSS(pageCSS) },
	"script": func() template.JS { return template.JS(pageJS) },
	"text":   func(s string) string { return visible(clip(s, maxText)) },
	// A remedy is never shortened, because half a command is worse than a long one.
	"remedy": func(s string) []phrase { return phrases(visible(s)) },
	"prose":  func(s string) []phrase { return phrases(visible(clip(s, maxText))) },
	"whole":  visible,
	"join":   strings.Join,
	"short":  shortCommit,
	"count":  world.Count,
}).Parse(pageHTML))

func (h *handler) page(w http.ResponseWriter, _ *http.Request) {
	var body bytes.Buffer
	if err := pageTemplate.Execute(&body, newView(h.feed.Status(), h.feed.Stalled(), time.Now())); err != nil {
		failed(w, err)
		return
	}
	send(w, "text/html; charset=utf-8", body.Bytes())
}
