swagger: "2.0"
info: {title: Pets, version: "1"}
host: example.com
basePath: /v1
schemes: [http]
consumes: [application/json, text/plain]
produces: [application/json]
securityDefinitions:
  key: {type: apiKey, in: header, name: X-Key}
security:
  - key: []
parameters:
  limit: {name: limit, in: query, type: integer, minimum: 0, exclusiveMinimum: true, description: At most this many.}
paths:
  /pets:
    get:
      operationId: list
      summary: List the café's pets.
      parameters:
        - $ref: "#/parameters/limit"
        - {name: csv, in: query, type: Array, items: {type: integer}}
        - {name: multi, in: query, type: array, items: {type: string}, collectionFormat: multi}
        - {name: tsv, in: query, type: array, items: {type: string}, collectionFormat: tsv}
        - {name: Color, in: header, type: array, items: {type: string}, collectionFormat: pipes}
    post:
      operationId: add
      parameters:
        - {name: pet, in: body, required: true, schema: {$ref: "#/definitions/Pet"}}
  /pets/{id}:
    parameters:
      - {name: id, in: path, required: true, type: integer}
    post:
      operationId: rename
      parameters:
        - {name: name, in: formData, type: string, required: true}
        - {name: tags, in: formData, type: array, items: {type: string}}
    put:
      operationId: restore
      consumes: [application/x-tar]
      parameters:
        - {name: archive, in: body, schema: {type: string, format: binary}}
  /photos:
    post:
      operationId: upload
      parameters:
        - {name: caption, in: formData, type: string}
        - {name: photo, in: formData, type: file, description: A picture.}
definitions:
  Pet:
    type: object
    required: [id, name]
    properties:
      id: {type: integer, readOnly: true}
      name: {type: string}
      owner: {type: string, x-nullable: true}
      port: {type: string, format: int-or-string}
