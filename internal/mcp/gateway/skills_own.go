package gateway

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"mime"
	"net/url"
	"path"
	"strings"
	"unicode/utf8"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/gateway/resources"
	"github.com/toolmux/toolmux/internal/source/skill"
)

// The toolkit's own skills are at skill://NAME/. One that can't have that path is at
// skill://_/PREFIXED-NAME/NAME/, which is no other's, since no skill may be named "_".
const (
	skillScheme = "skill://"
	asideStep   = "_/"
)

// rootOf returns the URI of a skill's folder, with a slash at its end.
func rootOf(f *skill.Folder) string {
	if f.Name == f.OwnName && f.Name != resources.OwnStep {
		return skillScheme + f.Name + "/"
	}
	return skillScheme + asideStep + url.PathEscape(f.Name) + "/" + f.OwnName + "/"
}

// ownSkill returns the toolkit's skill that a URI is inside, or nil, and the rest of the URI.
func (v *view) ownSkill(uri string) (f *skill.Folder, rest string) {
	rest, ok := strings.CutPrefix(uri, skillScheme)
	if !ok || v.contents().Skills == nil {
		return nil, ""
	}
	step, _, _ := strings.Cut(strings.TrimPrefix(rest, asideStep), "/")
	name, _ := url.PathUnescape(step) // no skill has the name ""
	f = v.contents().Skills.Get(name)
	if f == nil || !strings.HasPrefix(uri, rootOf(f)) {
		return nil, ""
	}
	return f, uri[len(rootOf(f)):]
}

func (v *view) inOwnSkill(uri string) bool {
	f, _ := v.ownSkill(uri)
	return f != nil
}

func (g *Gateway) listOwnSkills(ctx context.Context, v *view) (entries []json.RawMessage) {
	if v.contents().Skills == nil {
		return nil
	}
	allowed := g.host.SkillFilter(ctx)
	for _, f := range v.contents().Skills.Folders {
		if !allowed(f.Name) {
			continue
		}
		entry, err := describeSkill(f)
		if err != nil {
			g.opts.Log.Warn("leaving out a skill that clients would refuse; the skill tool still has it", "skill", f.Name, "error", err)
			continue
		}
		entries = append(entries, entry)
	}
	return entries
}

// describeSkill returns MCP's entry for a skill as it is now.
func describeSkill(f *skill.Folder) (json.RawMessage, error) {
	manifest, err := f.Manifest()
	if err != nil {
		return nil, err
	}
	var files []map[string]any
	for _, name := range manifest.Files {
		sum, err := manifest.Sum(name)
		if err != nil {
			return nil, err
		}
		uri := rootOf(f) + strings.ReplaceAll(url.PathEscape(name), "%2F", "/")
		files = append(files, map[string]any{"uri": uri, "digest": sum.Digest, "size": sum.Size})
	}
	return json.Marshal(map[string]any{"uri": rootOf(f) + skill.MainFile, "frontmatter": manifest.FrontMatter, "resources": files})
}

func (g *Gateway) getOwnSkill(ctx context.Context, r *request, v *view, uri string) (rawjson.Object, error) {
	f, rest := v.ownSkill(uri)
	if rest != skill.MainFile || !g.host.SkillFilter(ctx)(f.Name) {
		return nil, mcp.ResourceNotFoundError(uri)
	}
	entry, err := describeSkill(f)
	if err != nil {
		return nil, unfitSkill(f, err)
	}
	return cacheable(rawjson.Object{{Name: "skill", Value: entry}}, r.NewEra), nil
}

func (g *Gateway) readOwnSkill(ctx context.Context, r *request, v *view, uri string) (rawjson.Object, error) {
	f, rest := v.ownSkill(uri)
	name, err := url.PathUnescape(rest)
	if err != nil || !g.host.SkillFilter(ctx)(f.Name) {
		return nil, mcp.ResourceNotFoundError(uri)
	}
	manifest, err := f.Manifest()
	if err != nil {
		return nil, unfitSkill(f, err)
	}
	data, err := manifest.Read(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, mcp.ResourceNotFoundError(uri)
	}
	if err != nil {
		return nil, err
	}
	file := map[string]any{"uri": uri}
	if mimeType := mimeTypeOf(name); mimeType != "" {
		file["mimeType"] = mimeType
	}
	if utf8.Valid(data) {
		file["text"] = string(data)
	} else {
		file["blob"] = data
	}
	content, err := json.Marshal(file)
	return cacheable(rawjson.Object{{Name: "contents", Value: rawjson.Array(content)}}, r.NewEra), err
}

func unfitSkill(f *skill.Folder, why error) error {
	return badParams("the skill %q is served only by the skill tool: %v", f.Name, why)
}

func mimeTypeOf(name string) string {
	if strings.EqualFold(path.Ext(name), ".md") { // not every system knows it
		return "text/markdown"
	}
	return mime.TypeByExtension(path.Ext(name))
}
