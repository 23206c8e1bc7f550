# A tag such as v0.1.0 publishes static programs for x86-64 and 64-bit Arm, and the image for both.
name: release

on:
  push:
    tags: ["v*"]

permissions: {}

jobs:
  build:
    strategy:
      matrix:
        include:
          - { arch: x86_64, runner: ubuntu-24.04 }
          - { arch: aarch64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - name: Build the program and the image
        run: |
          image="ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}"
          echo "IMAGE=$image-$ARCH" >>"$GITHUB_ENV"
          docker build --build-arg "MLFLOW_IOT_IMAGE=$image" --target binary --output dist .
          docker build --build-arg "MLFLOW_IOT_IMAGE=$image" --tag "$image-$ARCH" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" .
      - name: Check that it is static, has the tag's version, and runs a pipeline
        run: |
          file dist/mlflow-iot | grep -E 'static(ally|-pie) linked'
          test "$(dist/mlflow-iot --version)" = "mlflow-iot ${GITHUB_REF_NAME#v}"
          docker run --rm --network none --entrypoint sh "$IMAGE" -ec '
            mlflow-iot init
            mlflow-iot run pipeline.toml --transport zenoh
            mlflow-iot run pipeline.toml --transport mqtt'
      - name: Pack the program, and push the image
        env:
          TOKEN: ${{ github.token }}
        run: |
          tar --create --gzip --file "mlflow-iot-$ARCH-linux.tar.gz" LICENSE-APACHE LICENSE-MIT --directory dist mlflow-iot
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          docker push "$IMAGE"
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.arch }}
          path: mlflow-iot-*.tar.gz
          if-no-files-found: error

  publish:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          merge-multiple: true
      - name: Join the images, and make the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          image="ghcr.io/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}"
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker buildx imagetools create --tag "$image" "$image-x86_64" "$image-aarch64"
          sha256sum mlflow-iot-*.tar.gz >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --verify-tag --generate-notes \
            mlflow-iot-*.tar.gz SHA256SUMS
