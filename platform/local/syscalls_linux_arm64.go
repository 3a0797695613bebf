package local

const sysSyncfs = 267
