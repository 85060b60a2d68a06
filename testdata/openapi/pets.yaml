openapi: 3.0.3
info: {title: Pets, version: "1"}
servers:
  - url: https://{region}.example.com/v1
    variables:
      region: {default: eu}
paths:
  /pets:
    get:
      operationId: listPets
      summary: List the café's pets.
      tags: [pets]
      parameters:
        - {name: limit, in: query, schema: {type: integer, minimum: 0, exclusiveMinimum: true}}
        - {name: "filter[kind]", in: query, schema: {$ref: "#/components/schemas/Kind"}}
        - {name: X-Key, in: header, schema: {type: string}}
      responses:
        "200":
          description: The pets.
          content:
            application/json: {}
    post:
      operationId: addPet
      tags: [pets]
      requestBody:
        required: true
        content:
          application/xml: {}
          application/json:
            schema: {$ref: "#/components/schemas/Pet"}
      responses:
        "201": {description: Added.}
  /pets/{id}:
    parameters:
      - {name: id, in: path, required: true, schema: {type: integer}}
    delete:
      parameters:
        - {name: id, in: query, schema: {type: string}}
      responses:
        "204": {description: Gone.}
  /pets/{id}/photo:
    put:
      operationId: setPhoto
      requestBody:
        content:
          image/*: {}
      responses:
        "204": {description: Set.}
    post:
      operationId: uploadPhoto
      requestBody:
        content:
          multipart/form-data:
            schema:
              properties:
                file: {type: string, format: binary}
      responses:
        "204": {description: Added.}
  /orders:
    post:
      operationId: order
      tags: [shop]
      requestBody:
        content:
          application/x-www-form-urlencoded:
            schema: {type: object}
            encoding:
              card: {style: deepObject, explode: true}
              sizes: {explode: false}
      responses:
        "200": {description: Ordered.}
components:
  schemas:
    Kind: {type: string, enum: [cat, dog], nullable: true}
    Pet:
      type: object
      required: [id, name]
      properties:
        id: {type: integer, readOnly: true}
        name: {type: string, pattern: "^(?!admin).+$", example: Rex}
        price: {type: number, multipleOf: 0.01}
        kind: {$ref: "#/components/schemas/Kind"}
        parent: {$ref: "#/components/schemas/Pet"}
