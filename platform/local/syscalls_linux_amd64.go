package local

const sysSyncfs = 306
