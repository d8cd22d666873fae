"""Read gridded files by the CF conventions, as storm-centred frames or along a track."""
